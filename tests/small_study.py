"""A small study with irregular times, and ways to see how a model read it."""

import numpy as np
import pandas as pd
import pytest

import jointrec_bayes as jr

MARKER = "y ~ time + (1 + time | id)"


def study(size=12):
    """Give each subject, numbered from 1, four visits and three rows. Every third one dies."""
    rng = np.random.default_rng(1)
    visits, events = [], []
    for k in range(1, size + 1):
        end = round(rng.uniform(2, 5), 2)
        own = {"id": k, "arm": "AB"[k % 2], "site": "pqr"[k // 2 % 3], "age": 40.0 + k * 7 % 31}
        for share in (0, *(np.array([0.2, 0.5, 0.8]) + rng.uniform(0, 0.15, 3))):
            visits.append(own | {"time": round(end * share, 3), "y": round(rng.normal(3, 0.7), 2)})
        cuts = [0.0, round(end * 0.3, 2), round(end * 0.7, 2), end]
        for j in range(3):
            outcomes = {"event": int(j < 2 and (k + j) % 5 > 0), "dead": int(j == 2 and k % 3 == 0)}
            events.append(own | {"start": cuts[j], "stop": cuts[j + 1]} | outcomes)
    return pd.DataFrame(visits), pd.DataFrame(events)


def joint(terms="arm + age + value(y)", marker=MARKER, terminal=None, model=None, **options):
    options = {"baseline": "constant", "frailty": None} | options
    recurrent = jr.Recurrent(f"Surv(start, stop, event) ~ {terms}", **options)
    terminal = terminal and jr.Terminal(terminal, baseline="constant")
    return jr.JointModel(marker, recurrent, terminal, **model or {})


def some_parameters(model, visits, events):
    parameters = {}
    for k, (part, term) in enumerate(model.prior_table(visits, events).index):
        is_scale = term.startswith(("sigma", "sd(", "shape", "frailty", "log_rate_sd"))
        parameters.setdefault(part, {})[term] = 0.8 if is_scale else 0.01 * (1 + k % 3)
    return parameters


def stated_fit(model, visits, events):
    return model.given(visits, events, some_parameters(model, visits, events))


def likelihood(model, visits, events):
    return stated_fit(model, visits, events).log_likelihood().values.ravel()


def terms_of(model, visits, events, part="recurrent"):
    return list(model.prior_table(visits, events).loc[part].index)


def changed(table, rows, **values):
    """Copy a table with some cells replaced, widening a column's type where it must."""
    keep = ~table.index.isin(np.atleast_1d(rows))
    return table.assign(**{name: table[name].where(keep, v) for name, v in values.items()})


def assert_refused(model, visits, events, *phrases):
    with pytest.raises(jr.DataError) as caught:
        model.prior_table(visits, events)
    assert [phrase for phrase in phrases if phrase not in str(caught.value)] == [], caught.value
