"""A marker in the data's own units, where its linear predictor is in others."""

from dataclasses import dataclass

import numpy as np

from jointrec_bayes.design.families import FAMILIES
from jointrec_bayes.errors import FormulaError
from jointrec_bayes.spec.calculus import Dual, evaluate, solve
from jointrec_bayes.spec.parts import Marker
from jointrec_bayes.spec.syntax import Call, Name, Node, children, label, rewrite, variables, walk

_PROBES = np.outer([-1, 1], 1.1 * 4.0 ** np.arange(-10, 11)).ravel()


@dataclass(frozen=True)
class Response:
    """What a marker measures, by `name`: a column, or an expression of several such as `a / b`.

    `transform` is the left-hand side as a function of that. A family's mean has none.
    """

    marker: Marker
    name: str
    transform: Node | None

    @np.errstate(all="ignore")
    def __call__(self, value: np.ndarray) -> np.ndarray:
        """Turn the linear predictor into the response."""
        if self.transform is None:
            return FAMILIES[self.marker.family].mean(value)
        return solve(self.transform, value)

    @property
    def direction(self) -> int:
        """1 if the response rises with the linear predictor, and -1 if it falls."""
        if self.transform is None:
            return 1
        slopes = evaluate(self.transform, lambda _: Dual(_PROBES, 1.0)).slope
        return -1 if np.any((slopes < 0) & np.isfinite(_probed(self.transform))) else 1


def response_of(marker: Marker) -> Response | None:
    """Give a marker's response: none if it is the value itself, or if no inverse leads to it."""
    if FAMILIES[marker.family].mean_name:
        return Response(marker, marker.name, None)
    measured = _innermost(marker.parsed.response)
    is_repeated = len(variables(measured)) == 1 and not isinstance(measured, Name)
    if is_repeated or _has_logarithm(measured):
        return None
    column = Name(label(measured))
    transform = rewrite(marker.parsed.response, lambda node: column if node == measured else node)
    response = Response(marker, column.name, transform)
    return response if _is_undone(response) else None


def has_ratio(marker: Marker) -> bool:
    """Tell whether to compare a marker's `value` by a ratio: one of logarithms means nothing."""
    return response_of(marker) is None and not _has_logarithm(marker.parsed.response)


def _innermost(node: Node) -> Node:
    """Find the smallest expression that holds every mention of a column."""
    holders = [child for child in children(node) if variables(child)]
    return _innermost(holders[0]) if len(holders) == 1 else node


def _has_logarithm(node: Node) -> bool:
    return any(isinstance(each, Call) and each.function.startswith("log") for each in walk(node))


def _probed(transform: Node) -> np.ndarray:
    return evaluate(transform, lambda _: Dual(_PROBES)).value


def _is_undone(response: Response) -> bool:
    """Tell whether a transform changes numbers, and its inverse gives them back, sign and all."""
    assert response.transform is not None
    values = _probed(response.transform)
    try:
        found = response(values)
    except FormulaError:
        return False
    kept = np.isfinite(values) & (values != 0)
    is_same = np.allclose(found[kept], _PROBES[kept], rtol=1e-3, atol=1e-3)
    return is_same and not np.array_equal(values, _PROBES)
