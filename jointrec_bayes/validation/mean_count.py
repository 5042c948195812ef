"""The nonparametric mean count, from a user's table."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from jointrec_bayes.data.groups import constant_columns, group_members, groupings, read_groups
from jointrec_bayes.data.reading import has_ended, read_cohort
from jointrec_bayes.data.table import Table
from jointrec_bayes.errors import FormulaError, listing_keywords
from jointrec_bayes.fit import Fit
from jointrec_bayes.model import JointModel
from jointrec_bayes.posterior.estimates import read_times, tails, tidy
from jointrec_bayes.spec.formula import read_formula
from jointrec_bayes.spec.specification import Specification
from jointrec_bayes.validation.ghosh_lin import ghosh_lin, step_times
from jointrec_bayes.validation.intervals import wald
from jointrec_bayes.validation.outcomes import (
    AtRisk,
    modelled_outcomes,
    stated_outcomes,
    through_stays,
    with_terminal,
)


@listing_keywords
def mean_count(
    formula: str | JointModel | Fit,
    events: pd.DataFrame,
    times: Any = None,
    *,
    terminal: str | None = None,
    id: str = "id",
    at_risk: str | Literal[False] | None = None,
    by: Any = None,
    part: str | None = None,
    prob: float = 0.95,
) -> pd.DataFrame:
    r"""Estimate the mean number of events per starting subject, with no model.

    .. math:: \hat\mu(t) = \sum_{u \le t} \hat S(u-)\, \frac{\Delta N(u)}{Y(u)}

    This is the Ghosh-Lin estimator, with :math:`\hat S` the Kaplan-Meier survival curve. Without a
    terminal event it is Nelson-Aalen, with the Lawless-Nadeau variance. Events are counted as they
    happen: someone in a stay, which is time out of risk from an event or from entry, remains in
    :math:`Y`. In any other gap they leave :math:`Y`, but can still die.

    Parameters
    ----------
    formula : str, JointModel or Fit
        Such as ``"Surv(start, stop, event) ~ arm"`` or ``"... ~ 1"``; the right side names groups.
        A model or a fit supplies the events, `terminal` and `id`, but no groups.
    events : pandas.DataFrame
        Start-stop rows, as in `JointModel.fit`.
    times : float or sequence of float, optional
        By default, each group's first entry, event times and last exit.
    terminal : str, optional
        A 0/1 column, or a condition such as ``'status == "dead"'``.
    id : str
        The column that identifies a subject.
    at_risk : str or False, optional
        Naming a true/false column takes stays out of :math:`Y` too, so that the count is for
        someone who is always at risk while alive. False ignores a column named ``at_risk``.
    by : str, list of str or pandas.Series, optional
        More columns that group the subjects, or a Series of groups indexed by id.
    part : str, optional
        A model's recurrent part. By default, the first.
    prob : float
        The level of the pointwise intervals, from the influence function on the log scale.

    Returns
    -------
    pandas.DataFrame
        The groups, ``time``, ``quantity``, the estimate as both ``mean`` and ``median``, ``lower``,
        ``upper`` and the number ``at_risk``. Past a group's follow-up the estimate is NaN.
    """
    tails(prob)
    asked = None if times is None else read_times(times)
    spec, columns = _outcomes(formula, id, at_risk, part)
    spec = with_terminal(spec, terminal, events)
    cohort = read_cohort(spec, None, events)
    grouping = [*columns, *groupings(by)]
    for name in (each for each in grouping if isinstance(each, str)):
        Table.of("events", events, spec.id).column(name)
    groups = read_groups(cohort, constant_columns(cohort, events), grouping)
    process, died, tables = spec.recurrent[0].name, has_ended(spec, cohort), []
    if not at_risk:
        cohort = through_stays(cohort, process)
    for _, members in group_members(groups):
        group = cohort.select(members)
        at = step_times(group, process) if asked is None else asked
        curve = ghosh_lin(group, process, died[members], at)
        keys = {name: groups[name].array.take(np.full(len(at), members[0])) for name in groups}
        summary = wald(curve.count, curve.error, "log", prob)
        summary[curve.count == 0] = 0
        table = tidy(keys | {"time": at}, {(None, "count"): summary})
        tables.append(table.assign(at_risk=curve.at_risk))
    return pd.concat(tables, ignore_index=True)


def _outcomes(
    formula: object, id: str, at_risk: AtRisk, part: str | None
) -> tuple[Specification, list[str]]:
    """Give the outcomes, and the columns by which a formula groups."""
    if isinstance(formula, JointModel | Fit):
        spec = formula._posterior.blueprint.spec if isinstance(formula, Fit) else formula._spec
        if not spec.recurrent:
            raise FormulaError("The model has no recurrent part, so it has no events to count.")
        if id not in ("id", spec.id):
            raise FormulaError("A model supplies id. Leave it out, or give a formula.")
        return modelled_outcomes([spec], part, at_risk), []
    if not isinstance(formula, str):
        raise FormulaError(
            'mean_count starts with a formula such as "Surv(start, stop, event) ~ 1", a '
            f"JointModel or a Fit, not a {type(formula).__name__}."
        )
    if part is not None:
        raise FormulaError("part= chooses among a model's parts. With a formula, leave it out.")
    parsed = read_formula(formula)
    labels = {factor.label.strip("`") for factor in parsed.factors}
    if parsed.random or parsed.offsets or labels != set(parsed.columns):
        raise FormulaError(
            f"The right side of {formula!r} must be 1, or columns that group the subjects. "
            "Compute the groups as a column first, or pass the model itself with by=."
        )
    return stated_outcomes(formula, id, at_risk), parsed.columns
