"""Read covariates from both tables, and settle which are categories."""

import itertools
from collections.abc import Collection
from numbers import Real

import numpy as np
import pandas as pd

from jointrec_bayes.data.cohort import Coding
from jointrec_bayes.data.labels import check_comparison, compared_labels, fold, refuse_arithmetic_on
from jointrec_bayes.data.markers import has_labels
from jointrec_bayes.data.table import Table
from jointrec_bayes.errors import DataError, listed
from jointrec_bayes.spec.factors import Basis, level_label
from jointrec_bayes.spec.specification import Specification
from jointrec_bayes.spec.syntax import Name, Node, variables

MAX_LEVELS = 200


def learn_coding(spec: Specification, tables: list[Table], terms: Collection[str] = ()) -> Coding:
    """Decide which covariates are categories, and order their levels.

    A Categorical's unused levels are dropped, unless the stated parameters' `terms` need them.
    """
    computed = _computed_with(spec)
    levels, text = {}, []
    for name in spec.covariates():
        holders = _holders(name, tables)
        declared = _is_declared(spec, name, holders)
        is_text = name not in computed and any(
            table.is_text(name)
            or table.is_categorical(name)
            or (declared and table.is_boolean(name))
            for table in holders
        )
        if is_text:
            text.append(name)
            found = np.concatenate([table.labels(name, declared) for table in holders])
            levels[name] = _ordered(name, set(found), holders, terms)
            if not declared:
                _refuse_respelling(name, levels[name])
        elif name in spec.declared_labels:
            numbers = np.unique(np.concatenate([table.numbers(name) for table in holders]))
            levels[name] = [level_label(number) for number in numbers.tolist()]
        if len(levels.get(name, [])) > MAX_LEVELS:
            raise DataError(
                f"{name!r} has {len(levels[name]):,} different labels ({listed(levels[name])}); "
                f"a category may have at most {MAX_LEVELS}. Should it hold numbers?"
            )
    for marker, visits in itertools.product(spec.markers, tables[1:]):
        if has_labels(marker, visits):
            seen = visits.where(visits.column(name := marker.column).notna().to_numpy())
            levels[name] = _ordered(name, set(seen.labels(name, declared=False)), [seen], ())
            if len(levels[name]) != 2:
                raise DataError(
                    f"visits[{name!r}] must have two labels, not {listed(levels[name])}."
                )
            text.append(name)
    for expression in spec.expressions:
        for name, wanted in compared_labels(expression).items():
            labels = np.array(levels.get(name, []), dtype=object if name in text else float)
            check_comparison(name, wanted, labels, must_occur=True)
        if not isinstance(expression, Name):
            refuse_arithmetic_on(text, expression)
    logical = [
        name
        for name in spec.covariates()
        if name not in text and any(table.is_boolean(name) for table in _holders(name, tables))
    ]
    return Coding(levels, text, logical)


def read_covariates(
    spec: Specification, table: Table, tables: list[Table], coding: Coding, new_sites: bool = False
) -> dict[str, np.ndarray]:
    """Read the covariates that one of the tables holds, refusing unseen categories."""
    columns, has_visits = {}, any(len(each.frame) for each in tables[1:])
    for name in spec.covariates(readings=has_visits or table.name == "subjects"):
        _holders(name, tables)
        if name not in table or not len(table.frame):
            continue
        if name in coding.text:
            values = table.labels(name, declared=True, expected=coding.levels[name])
        else:
            values = table.numbers(name)
        if name in coding.levels and not (new_sites and _is_only_a_site(spec, name)):
            known = coding.levels[name]
            unseen = ~pd.Index(values).isin(known if name in coding.text else map(float, known))
            fault = (
                f"has a category that the model has not seen ({listed(pd.unique(values[unseen]))})"
            )
            table.refuse(unseen, name, fault, f"The model knows {listed(known, 20)}.")
        columns[name] = values
    return columns


def _is_only_a_site(spec: Specification, name: str) -> bool:
    others = [
        *(n for part in spec.parts for n in part.parsed.columns),
        *(p.strata for p in spec.processes),
    ]
    return name not in others


def _computed_with(spec: Specification) -> set[str]:
    """Find the columns that can only be numbers, so that text in them is reported as such."""
    bases = [f for part in spec.parts for f in part.parsed.factors if isinstance(f, Basis)]
    expressions: list[Node] = [each for each in spec.expressions if not isinstance(each, Name)]
    expressions += [basis.expression for basis in bases]
    return {name for e in expressions for name in variables(e) if name not in compared_labels(e)}


def _holders(name: str, tables: list[Table]) -> list[Table]:
    holders = [table for table in tables if name in table and len(table.frame)]
    if not holders:
        hints = " ".join(dict.fromkeys(table.instead_of(name) for table in tables))
        where = " or ".join(table.name for table in tables)
        raise DataError(f"The model uses {name!r}, which has no values in {where}. {hints}")
    return holders


def _is_declared(spec: Specification, name: str, holders: list[Table]) -> bool:
    return name in spec.declared_labels or any(table.is_categorical(name) for table in holders)


def _refuse_respelling(name: str, levels: list[str]) -> None:
    spelt = pd.Index(levels)
    if len(twins := spelt[spelt.map(fold).duplicated(keep=False)]):
        raise DataError(
            f"{name!r} has labels that differ only in case or spaces between visits and events "
            f"({listed(twins)}). Spell them alike, or write C({Name(name)}) if they do differ."
        )


def _ordered(name: str, found: set[str], holders: list[Table], terms: Collection[str]) -> list[str]:
    orders = []
    for table in holders:
        if table.is_categorical(name):
            order = [level_label(level) for level in table.column(name).cat.categories]
            order = [level for level in order if fold(level) or level in found]
            is_named = [any(f"{name}[T.{level}]" in term for term in terms) for level in order]
            keeps_all = len(order) > 1 and sum(is_named) == len(order) - 1
            orders.append([level for level in order if keeps_all or level in found])
    if len({order[0] for order in orders}) > 1:
        raise DataError(
            f"{name!r} has the reference level {orders[0][0]!r} in {holders[0].name} but "
            f"{orders[1][0]!r} in {holders[1].name}. Order the categories alike."
        )
    stated = [text for order in orders for text in order]
    # A flag's empty cells are in no Categorical's list, but they are its reference.
    return list(dict.fromkeys([*(found & {""}).difference(stated), *stated, *sorted(found)]))


def covariate_value(coding: Coding, name: str, value: object) -> np.ndarray:
    """Read one stated value of a covariate, as an array of length 1."""
    if name in coding.levels:
        if (level := level_label(value)) not in coding.levels[name]:
            raise DataError(
                f"{name!r} has the levels {listed(coding.levels[name], 20)}, not {value!r}."
            )
        return np.array([level], dtype=object) if name in coding.text else np.array([float(level)])
    if not (isinstance(value, Real) and np.isfinite(float(value))):
        raise DataError(f"{name!r} takes a number, not {value!r}.")
    return np.array([float(value)])
