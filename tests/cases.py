"""Models written twice, for the package and for the oracle, and a small awkward cohort."""

from dataclasses import dataclass

import numpy as np
import oracle
import pandas as pd
from scipy.interpolate import BSpline

import jointrec_bayes as jr

SPLINE = [-0.8, 0.1, -0.9, 0.2, -0.6, -0.2]
PIECES = [-0.9, 0.1, -0.5]
_spline = BSpline([0, 0, 0, 0, 0.7, 2, 4, 4, 4, 4], SPLINE, 3)


def weibull(log_rate, shape):
    return (
        {"baseline": "weibull"},
        {"log_rate": log_rate, "shape": shape},
        lambda at: log_rate + np.log(shape) + (shape - 1) * np.log(at.clock),
    )


BASELINES = {
    "constant": ({"baseline": "constant"}, {"log_rate": -0.5}, lambda at: -0.5 + 0 * at.clock),
    "weibull": weibull(-0.7, 1.4),
    "steep": weibull(-0.3, 0.4),
    "rare": weibull(-2.0, 1.3),
    "piecewise": (
        {"baseline": "piecewise", "knots": [0.7, 2]},
        {f"log_rate[{k}]": value for k, value in enumerate(PIECES)},
        lambda at: np.take(PIECES, np.searchsorted([0.7, 2], at.clock)),
    ),
    "spline": (
        {"baseline": "spline", "knots": [0.7, 2], "boundary_knots": [0, 4]},
        {f"log_rate[{k}]": value for k, value in enumerate(SPLINE)},
        lambda at: _spline(np.minimum(at.clock, 4)),
    ),
    "stratified": (
        {"baseline": "weibull", "strata": "arm"},
        {"log_rate[A]": -0.7, "shape[A]": 1.4, "log_rate[B]": -0.2, "shape[B]": 0.7},
        lambda at: (weibull(-0.7, 1.4) if at.row.arm == "A" else weibull(-0.2, 0.7))[2](at),
    ),
}
RANDOM = {"Intercept": 0.8, "time": 0.35, "I(time^2)": 0.08, "I(time^3)": 0.015}


def value(at):
    return 0.5 - 0.2 * at.t + sum(b * at.t**k for k, b in enumerate(at.b))


def slope(at):
    return -0.2 + sum(k * b * at.t ** (k - 1) for k, b in enumerate(at.b) if k)


# A term as written: its coefficients, and its contribution to the log rate.
TERMS = {
    "x": ({"x": 0.3}, lambda at: 0.3 * at.row.x),
    "arm": ({"arm[T.B]": -0.4}, lambda at: -0.4 * (at.row.arm == "B")),
    "dose": ({"dose": 0.4}, lambda at: 0.4 * at.row.dose),
    "lab": ({"lab": -0.5}, lambda at: -0.5 * at.visit.lab),
    "x:time": ({"x:time": 0.2}, lambda at: 0.2 * at.row.x * at.t),
    "hinge(time, 1.3)": ({"hinge(time, 1.3)": -0.6}, lambda at: -0.6 * np.maximum(at.t - 1.3, 0)),
    "offset(log(dose))": ({}, lambda at: np.log(at.row.dose)),
    "prior_events(cap=2)": ({"prior_events(cap=2)": 0.35}, lambda at: 0.35 * min(at.prior, 2)),
    "value(y)": ({"value(y)": 0.5}, lambda at: 0.5 * value(at)),
    "value(y, ref=1, per=2)": ({"value(y)": 0.9}, lambda at: 0.45 * (value(at) - 1)),
    "slope(y)": ({"slope(y)": -0.8}, lambda at: -0.8 * slope(at)),
    "value(y):x": ({"value(y):x": 0.3}, lambda at: 0.3 * value(at) * at.row.x),
    "value(y):time": ({"value(y):time": -0.1}, lambda at: -0.1 * value(at) * at.t),
    "shared(y, Intercept)": ({"shared(y, Intercept)": 0.6}, lambda at: 0.6 * at.b[0]),
    "shared(y)": (
        {"shared(y, Intercept)": 0.6, "shared(y, time)": -1.0},
        lambda at: 0.6 * at.b[0] - at.b[1],
    ),
}


@dataclass(frozen=True)
class Case:
    model: jr.JointModel
    parameters: dict
    truth: oracle.Model

    def given(self, visits, events, effects=None):
        return self.model.given(visits, events, self.parameters, effects)


def recurrent(terms="x + value(y)", baseline="weibull", frailty=("lognormal", 0.6), **options):
    return {"terms": terms, "baseline": baseline, "frailty": frailty, "column": "event"} | options


def terminal(terms="arm + value(y)", baseline="rare", loading=0.8, **options):
    return {"terms": terms, "baseline": baseline, "loading": loading, "column": "dead"} | options


def case(*parts, effects=2, sigma=0.5, entry=None):
    """State a model whose marker has a polynomial of `effects` random terms; None for no marker."""
    parameters, marker, written, processes, frailties = {}, None, ([], []), [], []
    names = list(RANDOM)[: effects or 0]
    if effects is not None:
        marker = "y ~ time" + (f" + ({' + '.join(['1', *names[1:]])} | id)" if names else "")
        parameters["y"] = {"Intercept": 0.5, "time": -0.2, "sigma": sigma}
        parameters["y"] |= {f"sd({name})": RANDOM[name] for name in names}
        parameters["y"] |= {f"corr({a}, {b})": 0.25 for k, b in enumerate(names) for a in names[:k]}
    for part in map(dict, parts):
        terms, column, is_terminal = part.pop("terms"), part.pop("column"), "loading" in part
        options, values, log_baseline = BASELINES[part.pop("baseline")]
        used = [TERMS[term] for term in terms.split(" + ") if term != "1"]
        values = values | {name: each for stated, _ in used for name, each in stated.items()}
        loadings = {}
        if is_terminal:
            part["share_frailty"] = (loading := part.pop("loading")) is not None
            if frailties and loading is not None:
                values["frailty_loading"] = loadings[0] = loading
        elif frailty := part["frailty"]:
            part["frailty"], loadings[len(frailties)] = frailty[0], 1.0
            values["frailty_variance" if frailty[0] == "gamma" else "frailty_sd"] = frailty[1]
            frailties.append(frailty)
        kind = jr.Terminal if is_terminal else jr.Recurrent
        stated = kind(f"Surv(start, stop, {column}) ~ {terms}", **options, **part)
        written[is_terminal].append(stated)
        parameters[stated.name] = values
        log_rate = _added([log_baseline, *(function for _, function in used)])
        is_gap, at_risk = part.get("clock") == "gap", part.get("at_risk")
        processes.append(
            oracle.Process(log_rate, column, is_terminal, loadings, is_gap, at_risk, (0.7, 1.3, 2))
        )
    truth = oracle.Model(
        processes,
        [oracle.Marker(value, sigma)] if marker else [],
        oracle.covariance([RANDOM[name] for name in names], 0.25),
        frailties,
        entry == "truncated",
    )
    model = jr.JointModel(marker, written[0] or None, written[1] or None, entry=entry)
    return Case(model, parameters, truth)


def _added(functions):
    return lambda at: sum(function(at) for function in functions)


def cohort(late=False, instants=False):
    """Give subjects with gaps, time off risk, no events, no measurements and both endings."""
    columns = ["id", "start", "stop", "event", "other", "dead", "moved", "on", "dose"]
    rows = [
        (1, 0.0, 0.6, 1, 0, 0, 0, 1, 1.0),
        (1, 0.6, 1.5, 0, 1, 0, 0, 1, 2.0),
        (1, 1.5, 2.4, 1, 0, 0, 0, 1, 2.0),
        (1, 2.4, 2.5, 1, 1, 0, 0, 1, 0.5),
        (1, 2.5, 4.0, 0, 0, 0, 0, 1, 0.5),
        (2, 0.0, 0.9, 1, 0, 0, 0, 1, 1.5),
        (2, 1.4, 2.1, 0, 0, 0, 0, 0, 1.0),
        (2, 2.1, 3.1, 1, 0, 1, 0, 1, 0.7),
        (3, 0.0, 3.6, 0, 0, 0, 0, 1, 1.0),
        (4, 0.0, 1.0, 1, 0, 0, 0, 1, 1.2),
        (4, 1.0, 1.8, 0, 1, 0, 1, 1, 0.8),
    ]
    if instants:
        rows += [(3, 3.6, 3.6, 1, 0, 0, 0, 1, 3.0), (5, 0.0, 0.0, 0, 0, 0, 0, 1, 1.0)]
        rows += [(6, 0.0, 0.0, 1, 0, 0, 0, 1, 2.0), (6, 0.0, 1.0, 0, 0, 0, 0, 1, 1.0)]
    events = pd.DataFrame(rows, columns=columns)
    events["x"], events["arm"] = events.id * 0.5 - 1.2, np.where(events.id % 2, "A", "B")
    if late:
        entry = events.id.map({1: 0.0, 2: 0.5, 3: 2.5, 4: 0.8, 5: 0.0, 6: 0.0})
        events["start"] = np.maximum(events.start, entry)
    visits = pd.DataFrame(
        [
            (1, 0.0, 1.1, 0.0),
            (1, 1.0, 0.7, 1.0),
            (1, 2.4, 1.6, -1.0),
            (1, 3.0, np.nan, 0.5),
            (2, -0.2, -0.3, 0.3),
            (2, 1.2, 0.2, 0.9),
            (2, 1.2, 0.6, 0.9),
            (3, 0.0, -0.6, 0.4),
            (4, 0.0, np.nan, -0.2),
        ],
        columns=["id", "time", "y", "lab"],
    )
    return visits, events


def busy_cohort():
    """Give subjects with 35 events, early or throughout, beside one with none."""
    spread, early = np.linspace(0.1, 3.9, 35), np.linspace(0.02, 1.5, 35)
    frames = [
        pd.DataFrame(
            {"id": i, "start": [0, *times], "stop": [*times, 4.0], "event": [1] * len(times) + [0]}
        )
        for i, times in enumerate([spread, early, []], start=1)
    ]
    events = pd.concat(frames, ignore_index=True).assign(x=0.5)
    events["arm"] = np.where(events.id % 2, "A", "B")
    events["dead"] = 1 * ((events.stop == 4) & (events.id > 1))
    return pd.DataFrame({"id": [1, 2, 3], "time": [0.0, 1.0, 0.0], "y": [1.0, 0.0, 2.5]}), events


def column(table, quantity, name="mean"):
    """Read one quantity of a tidy table as (subjects, times)."""
    return table.loc[table.quantity == quantity, name].to_numpy().reshape(table.id.nunique(), -1)
