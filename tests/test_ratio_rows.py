"""Each row of `rate_ratios` is the `contrast` that its words describe."""

import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import jointrec_bayes as jr

SIZE = 24
RNG = np.random.default_rng(0)
VISITS = pd.DataFrame({"id": range(SIZE), "time": 0.0, "y": RNG.normal(5, 1, SIZE)})
EVENTS = pd.DataFrame(
    {
        "id": range(SIZE),
        "start": 0.0,
        "stop": RNG.uniform(1, 4, SIZE),
        "event": RNG.integers(2, size=SIZE),
        "sex": np.resize(["F", "M"], SIZE),
        "arm": np.resize(list("ABC"), SIZE),
        "stage": np.repeat([1, 2, 3, 4], SIZE // 4),
        "rare": 1 * (np.arange(SIZE) < 3),
        "old": RNG.uniform(size=SIZE) < 0.5,
        "x": RNG.uniform(1, 3, SIZE),
    }
)
MARKER = {"Intercept": 5, "time": -0.5, "sigma": 1, "sd(Intercept)": 0.8, "sd(time)": 0.3}


def stated(terms, values=None, **options):
    """Give a fit whose coefficients all differ, and those coefficients."""
    formula = f"Surv(start, stop, event) ~ {terms}"
    part = jr.Recurrent(formula, baseline="constant", frailty=None, **options)
    model = jr.JointModel("y ~ time + (1 + time || id)", part)
    names = model.prior_table(VISITS, EVENTS).loc["recurrent"].index
    values = dict(zip(names, 0.1 * np.sin(1 + np.arange(len(names))), strict=True)) | (values or {})
    return model.given(VISITS, EVENTS, {"y": MARKER, "recurrent": values}), values


def read(word):
    return float(word) if re.fullmatch(r"-?[\d.]+", word) else word


def items(text):
    """Split a list at the commas that are outside any call."""
    return re.split(r", (?![^()]*(?:\([^()]*\)[^()]*)*\))", text)


def described(row):
    """Read a row's words as the change, the other steps of an interaction, and what is held."""
    at, others, unit = {}, {}, re.split(r"(?<!of) x ", row.unit)[0]
    if found := re.search(r"At time = (\S+)\.", row.note):
        at["time"] = float(found[1])
    if found := re.search(r"With (.*)\.$", row.note):
        at |= {n: read(v) for n, v in (each.split(" at ") for each in items(found[1]))}
    if found := re.search(r"rate ratios, at (.*?)\.(?: |$)", row.note):
        steps = (re.fullmatch(r"(.*) (\S+) against (\S+)", each) for each in items(found[1]))
        others = {step[1]: (read(step[3]), read(step[2])) for step in steps}
    if found := re.fullmatch(r"(.*) (\S+) against (\S+)", unit):
        return {found[1]: (read(found[3]), read(found[2]))}, others, at
    if found := re.fullmatch(r"(.*) from (\S+) to (\S+)", unit):
        return {found[1]: (float(found[2]), float(found[3]))}, others, at
    link = re.search(r"(value|slope)\(y\)", row.term)
    name = "prior_events" if unit == "earlier events" else unit.removeprefix("units of ")
    return {link[0] if link else name: row.increment}, others, at


def repeated(fit, row):
    """Give a row's log ratio from `contrast` alone."""
    (changes, others, at), total = described(row), 0
    for ends in product((0, 1), repeat=len(others)):
        held = at | {name: pair[k] for (name, pair), k in zip(others.items(), ends, strict=True)}
        total += (-1) ** ends.count(0) * logged(fit, changes, held, may_guess=bool(others))
    return total


def logged(fit, changes, at, may_guess):
    try:
        return np.log(fit.contrast(changes, at=at)["median"].item())
    except jr.FormulaError as error:
        # What a ratio of ratios does not name must cancel from it, whatever its value.
        if not (may_guess and (found := re.search(r"at=\{'(.*)':", str(error)))):
            raise
        value = {"sex": "M", "arm": "C", "stage": 3}.get(found[1], 1.7)
        return logged(fit, changes, at | {found[1]: value}, may_guess)


BANDS = "cut(x, c(0, 1.5, 2, 9), c('low', 'mid', 'top'))"
VARIABLES = [
    ["sex"],
    ["arm", 'C(arm, ref="B")'],
    ["C(stage)"],
    ["rare"],
    ["old"],
    ["x", "log(x)", "ns(x, 2)", "(x + I(x^2))", "I(x > 2)", "scale(x)", "pmin(x, 2)", BANDS],
    ["ifelse(stage > 2, 'late', 'early')", "abs(stage - 2)"],
    ["time", "log(time + 1)", "ns(time, 2)", "cos(time)", "cut(time, c(0, 1, 9), c('p', 'q'))"],
    ["value(y)", "value(y, ref=3, per=2)", "ns(value(y), 2)", "ns(value(y, ref=3, per=2), 2)"],
    ["prior_events(cap=2)"],
]


@st.composite
def formulas(draw):
    chosen = draw(st.lists(st.sampled_from(VARIABLES), min_size=2, max_size=4, unique_by=str))
    factors = st.sampled_from([draw(st.sampled_from(spellings)) for spellings in chosen])
    terms = st.tuples(st.sampled_from("*:"), st.lists(factors, min_size=1, max_size=3, unique=True))
    return " + ".join(
        sign.join(each) for sign, each in draw(st.lists(terms, min_size=1, max_size=3))
    )


@pytest.mark.filterwarnings("ignore::jointrec_bayes.IdentifiabilityWarning")
@settings(max_examples=60)
@given(formulas())
def test_each_row_is_the_contrast_that_it_describes(terms):
    try:
        fit, _ = stated(terms)
    except (jr.FormulaError, jr.DataError):
        assume(False)
    rows = fit.rate_ratios()
    assert not rows.duplicated(["term", "quantity", "unit", "note"]).any()
    for row in rows.iloc[:: 1 + len(rows) // 12].itertuples():
        assert np.log(row.median) == pytest.approx(repeated(fit, row), abs=1e-9), row


@pytest.mark.parametrize(
    "terms",
    [
        'C(arm, ref="B") * sex * value(y, ref=3, per=2)',
        "arm:value(y) + sex * log(x) + C(stage):slope(y)",
        "scale(x) * cut(stage, c(0, 1, 2, 4)) + rare:cut(time, c(0, 1, 9))",
        "old:x + rare * time - time + prior_events(cap=2)",
    ],
)
def test_without_curves_each_row_is_its_coefficient(terms):
    fit, values = stated(terms)
    rows = fit.rate_ratios().query("quantity == 'rate_ratio'").set_index("term")
    del values["log_rate"]
    assert np.log(rows["median"]).to_dict() == pytest.approx(values)


def test_a_slope_within_each_arm_is_no_comparison_of_arms():
    rows = stated("arm:x")[0].rate_ratios()
    assert rows.note.tolist() == [f"With arm at {arm}." for arm in "ABC"]
    assert set(rows.unit) == {"units of x"}


@pytest.mark.parametrize("curve", ["ns(x, 2)", "ns(value(y), 2)"])
@pytest.mark.parametrize(("partner", "levels"), [("arm", "ABC"), ("rare", "01")])
def test_a_curve_is_shown_in_every_arm(curve, partner, levels):
    rows = stated(f"{partner} * {curve}")[0].rate_ratios()
    held = rows.note[rows.note.str.startswith("Across")].str.extract(rf"With {partner} at (.)\.")
    assert held[0].tolist() == list(levels)


@pytest.mark.parametrize("terms", ["{} * ns(time, 2)", "{}:ns(time, 2)"])
def test_every_arm_is_held_against_the_reference_over_time(terms):
    rows = stated(terms.format('C(arm, ref="B")'))[0].rate_ratios()
    assert rows.unit.tolist() == ["arm A against B"] * 3 + ["arm C against B"] * 3
    assert rows.note.nunique() == 3


def test_time_trends_by_arm_are_compared_between_arms():
    fit, values = stated("arm:time")
    rows = fit.rate_ratios().set_index("term")
    expected = {f"arm[T.{k}]:time": values[f"arm[{k}]:time"] - values["arm[A]:time"] for k in "BC"}
    assert np.log(rows["median"]).to_dict() == pytest.approx(expected)


def test_a_stratum_may_modify_a_ratio():
    fit, values = stated("x + arm:x", strata="arm")
    expected = [values[term] for term in ("x", "arm[T.B]:x", "arm[T.C]:x")]
    assert np.log(fit.rate_ratios()["median"]).tolist() == pytest.approx(expected)


def test_a_column_that_other_terms_read_is_never_moved_alone():
    fit, _ = stated("rare + I(rare * time)", {"rare": 0.5, "I(rare * time)": -0.2})
    rows = fit.rate_ratios()
    times = rows.note.str.extract(r"time = ([\d.]+)\.")[0].astype(float)
    assert np.log(rows["median"]).tolist() == pytest.approx((0.5 - 0.2 * times).tolist())
    (row,) = stated("x + offset(log(x))", {"x": 0.1})[0].rate_ratios().itertuples()
    low, high = described(row)[0]["x"]
    assert np.log(row.median) == pytest.approx(0.1 * (high - low) + np.log(high / low))


def test_a_lone_term_is_named_whole_or_by_its_column():
    fit, _ = stated("log(x) + rare:log(time + 1)", {"log(x)": 0.5})
    for changes in ({"log(x)": 1}, {"x": (1, np.e)}):
        assert fit.contrast(changes)["median"].item() == pytest.approx(np.exp(0.5))
    with pytest.raises(jr.FormulaError, match="repeated"):
        fit.contrast({"log(x)": 1}, at={"x": 2})
    with pytest.raises(jr.FormulaError, match="at one time"):
        fit.contrast({"log(time + 1)": 1}, at={"rare": 1})


def test_the_forest_says_where_each_ratio_holds():
    ax = jr.plot.rate_ratios(stated("arm:x:ns(time, 2)")[0]).axes[0]
    words = [each.get_text() for each in ax.texts]
    assert len(words) == 9
    assert all(re.search(r"; at time = [\d.]+; with arm at [ABC]$", each) for each in words)
