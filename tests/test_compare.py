"""`compare` finds the true links, agrees with real refits, and refuses different data."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from cohorts import MARKER, RECURRENT, Truth, simulate
from scipy.special import logsumexp

import jointrec_bayes as jr

LINKS = {"none": "", "value": "+ value(y)", "slope": "+ slope(y)", "both": "+ value(y) + slope(y)"}
SHORT = {"seed": 1, "draws": 250, "tune": 120, "progress": False}
pytestmark = pytest.mark.filterwarnings("ignore:.*not converged")


def model_with(links):
    return jr.JointModel(MARKER, f"Surv(start, stop, event) ~ trt {LINKS[links]}")


@pytest.mark.filterwarnings("ignore:.*leans so much")
@pytest.mark.parametrize("true", LINKS)
def test_the_true_links_are_chosen(true):
    value, slope = 0.35 * (true in ("value", "both")), -1.2 * (true in ("slope", "both"))
    tables = simulate(Truth(value=value, slope=slope, rate=0.7 - value), 600, seed=11)
    table = jr.compare({name: model_with(name).fit(*tables, **SHORT) for name in LINKS})
    assert table.elpd.is_monotonic_decreasing
    # A needless link costs about one point, so among nested models the simplest near the top wins.
    near_top = table[table.elpd_diff > -4].index
    assert min(near_top, key=lambda name: len(LINKS[name])) == true
    assert np.isnan(table.loc["none", "recurrent: value(y)"])
    assert table.loc["both", "recurrent: value(y) lower"] < table.loc["both", "recurrent: value(y)"]


def test_the_elpd_equals_that_of_real_refits(plain_tables, plain_fit):
    visits, events = plain_tables
    # From a short run, the largest Pareto k is noisy enough to pass its limit now and then.
    shuffled = visits.sample(frac=1, random_state=0)
    other = model_with("both").fit(shuffled, events, seed=2, progress=False)
    table = jr.compare({"all": plain_fit, "again": other}, draws=4000)
    assert table.dse.max() < 0.5

    pointwise = az.loo(plain_fit.idata, pointwise=True).elpd_i
    assert table.elpd["all"] == pytest.approx(float(pointwise.sum()))
    in_sample = logsumexp(plain_fit.log_likelihood(), axis=(0, 1)) - np.log(4000)
    influence = pd.Series(in_sample - pointwise.values, pointwise.id.values)
    # Knots are placed by the data, so they are stated to keep the refits' model the same.
    knots = np.quantile(events.stop[events.event == 1], np.arange(1, 6) / 6)
    part = jr.Recurrent(RECURRENT, knots=knots, boundary_knots=[0, 5])
    model = jr.JointModel(MARKER, part)
    for subject in influence.nlargest(3).index:
        refit = model.fit(*(t[t.id != subject] for t in plain_tables), seed=1, progress=False)
        draws = refit.idata.posterior.to_dataset().stack(sample=("chain", "draw"))
        alone = [t[t.id == subject] for t in plain_tables]
        logs = np.array(
            [
                float(model.given(*alone, parameters).log_likelihood().sum())
                for parameters in (
                    {part: draws[part].isel(sample=k).to_series().to_dict() for part in draws}
                    for k in range(0, 4000, 20)
                )
            ]
        )
        weights = np.exp(logs - logs.max())
        error = weights.std() / weights.mean() / np.sqrt(len(logs))
        exact = logs.max() + np.log(weights.mean())
        assert influence[subject] > 3 * error
        assert float(pointwise.sel(id=subject)) == pytest.approx(exact, abs=3.5 * error)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda v, e: (v[v.id != 3], e[e.id != 3]), "only one has the id 3"),
        (lambda v, e: (v.assign(y=v.y + (v.index == 5)), e), "measurements differ"),
        (lambda v, e: (v, e.assign(event=e.event * (e.id != e.id[e.event.idxmax()]))), "events"),
        (lambda v, e: (v.assign(id=149 - v.id), e.assign(id=149 - e.id)), "measurements differ"),
    ],
)
def test_fits_of_different_data_are_refused(plain_tables, plain_fit, change, cause):
    other = model_with("both").given(*change(*plain_tables), plain_fit)
    with pytest.raises(jr.DataError, match=f"{cause}.*jr.score"):
        jr.compare({"first": plain_fit, "second": other})


def test_a_fit_without_the_marker_is_sent_to_score(plain_tables, plain_fit):
    part = jr.Recurrent("Surv(start, stop, event) ~ 1", baseline="constant", frailty=None)
    other = jr.JointModel(recurrent=part).given(
        None, plain_tables[1], {"recurrent": {"log_rate": 0}}
    )
    with pytest.raises(jr.DataError, match=r"measurements differ.*jr\.score"):
        jr.compare({"joint": plain_fit, "no marker": other})


def test_split_rows_are_the_same_data_but_stated_values_have_no_draws(plain_tables, plain_fit):
    visits, events = plain_tables
    middle = (events.start + events.stop) / 2
    split = pd.concat([events.assign(stop=middle, event=0), events.assign(start=middle)])
    with pytest.raises(jr.FormulaError, match="'stated' has too few posterior draws"):
        jr.compare({"stated": model_with("both").given(visits, split, plain_fit), "fit": plain_fit})


def test_a_fit_that_models_the_visits_is_refused_for_that_reason(plain_tables):
    constant = {"baseline": "constant", "frailty": None}
    parts = "y ~ 1 + (1 | id)", jr.Recurrent("Surv(start, stop, event) ~ 1", **constant)
    values = {"y": {"Intercept": 0, "sigma": 1, "sd(Intercept)": 1}, "recurrent": {"log_rate": 0}}
    visiting = jr.JointModel(*parts, visit_process=jr.VisitProcess("~ 1", **constant))
    fits = {
        "without": jr.JointModel(*parts).given(*plain_tables, values),
        "with": visiting.given(*plain_tables, values | {"visits": {"log_rate": 0}}),
    }
    with pytest.raises(jr.DataError, match="their modelled visits differ"):
        jr.compare(fits)
