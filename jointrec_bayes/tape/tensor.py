"""An array whose NumPy operations are recorded on a tape instead of being carried out."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from jointrec_bayes.tape.loops import Ints
from jointrec_bayes.tape.operations import OPERATIONS
from jointrec_bayes.tape.recording import Buffer, Tape, View, positions


class Tensor(NDArrayOperatorsMixin):
    """Doubles that a tape will compute.

    A product keeps its `factors`, and a negation its `opposite`. What uses the tensor may read
    those instead, and then the product or the negation is never run.
    """

    __slots__ = ("factors", "opposite", "tape", "view")

    def __init__(
        self, tape: Tape, view: View, factors: Sequence[View] = (), opposite: "Tensor | None" = None
    ) -> None:
        self.tape, self.view, self.factors, self.opposite = tape, view, factors, opposite

    @classmethod
    def empty(cls, tape: Tape, shape: Ints, **where: Any) -> "Tensor":
        """Name memory to `assign` to, or a program's argument. `where` is as in `Buffer`."""
        size = math.prod(shape)
        return cls(tape, View(Buffer(size, **where), positions((size,), (8,)).reshape(shape)))

    @classmethod
    def page_of(cls, tape: Tape, whole: "Tensor | np.ndarray") -> "Tensor":
        """Give `whole[page]`, for the page that is being run. An array is used where it lies."""
        if isinstance(whole, Tensor):
            at = whole.view.at
            return cls(tape, View(whole.view.buffer, at[0, ...], at.strides[0]))
        assert whole.dtype == float
        at = positions(whole.shape[1:], whole.strides[1:])
        return cls(tape, View(Buffer(whole.size, whole), at, whole.strides[0]))

    shape = property(lambda self: self.view.at.shape)
    ndim = property(lambda self: self.view.at.ndim)
    size = property(lambda self: self.view.at.size)
    mT = property(lambda self: np.swapaxes(self, -1, -2))  # noqa: N815 (NumPy's name)

    def __len__(self) -> int:
        return len(self.view.at)

    def __bool__(self) -> bool:
        raise TypeError("A tensor has no value until its tape is run.")

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("A tensor has no value until its tape is run.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "reduce":
            return self._folded(ufunc, options["axis"])
        if method == "reduceat" and ufunc is np.add and options == {"axis": -1}:
            runs = np.searchsorted(inputs[1], np.arange(self.shape[-1]), "right") - 1
            return added_at(np.zeros((*self.shape[:-1], len(inputs[1]))), (..., runs), self)
        if method != "__call__" or set(options) - {"out"}:
            raise NotImplementedError(f"The tape has no operation {ufunc.__name__}.{method}.")
        # As `x += y` rebinds x, it needs no writing in place.
        return self.__array_function__(ufunc, (), inputs, {})

    def __array_function__(self, function: Any, _: Any, inputs: Any, options: Any) -> Any:
        name = function.__name__
        if name in _REARRANGEMENTS:
            return self._at(function(self.view.at, *inputs[1:], **options))
        if name in _COMPOSITES:
            return _COMPOSITES[name](self, *inputs, **options)
        if name not in OPERATIONS:
            raise NotImplementedError(f"The tape has no operation {name}.")
        return self.compute(name, *inputs)

    def __getitem__(self, index: Any) -> "Tensor":
        index = index if isinstance(index, tuple) else (index,)
        at = self.view.at
        if _picks_from_last_axis(index, at.ndim):
            picks, length = _from_start(index[-1], at.shape[-1]), at.shape[-1]
            if isinstance(picks, np.ndarray) and len(picks) >= length > 0:
                runs = np.broadcast_to(at[..., None], (*at.shape, len(picks) // length))
                if np.array_equal(picks, np.arange(length).repeat(runs.shape[-1])):
                    # Each number is repeated equally often, which needs no index.
                    return _copy(self, self._at(runs), "C").reshape(*at.shape[:-1], len(picks))
            return self.compute("gather", self[..., :1], picks * (at.strides[-1] // 8))
        return self._at(at[_with_ellipsis(index)])

    def reshape(self, *shape: Any) -> "Tensor":
        """Give the same numbers in another shape."""
        return self._at(self.view.at.reshape(*shape))

    def transpose(self, *axes: Any) -> "Tensor":
        """Reorder the axes."""
        return self._at(self.view.at.transpose(*axes))

    def sum(self, axis: Any = None, keepdims: bool = False) -> "Tensor":
        """Add along axes."""
        axes = normalize_axis_tuple(range(self.ndim) if axis is None else axis, self.ndim)
        if all(self.shape[k] == 1 for k in axes):
            return self if keepdims else np.squeeze(self, axes)  # type: ignore[return-value]
        if self.opposite is not None:
            return -self.opposite.sum(axes, keepdims)
        operation, operands = ("multiply", self.factors) if self.factors else ("copy", [self.view])
        total = Tensor(self.tape, self.tape.compute(operation, list(operands), axes))
        return np.expand_dims(total, axes) if keepdims else total  # type: ignore[return-value]

    def compute(self, operation: str, *operands: Any) -> "Tensor":
        """Record one of the `OPERATIONS` on this tensor's tape."""
        return Tensor(self.tape, self.tape.compute(operation, [self._view_of(x) for x in operands]))

    def assign(self, *operands: Any, operation: str = "copy") -> None:
        """Write to memory that `empty` or `page_of` named, before anything has read it."""
        self.tape.write(operation, self.view, [self._view_of(each) for each in operands])

    def _view_of(self, value: Any) -> View:
        if isinstance(value, View):
            return value
        return value.view if isinstance(value, Tensor) else self.tape.constant(value)

    def _at(self, at: np.ndarray) -> "Tensor":
        """Give the numbers at other positions: a view where NumPy made one, and else a copy."""
        view = self.view
        if np.may_share_memory(at, view.at) or not at.size:
            return Tensor(self.tape, View(view.buffer, at, view.step))
        return self.compute("gather", View(view.buffer, positions((), ()), view.step), at)

    def _folded(self, ufunc: np.ufunc, axis: int) -> "Tensor":
        """Reduce by a maximum or the like, for which overlapping halves do no harm."""
        rest: Any = np.moveaxis(self, axis, 0)  # type: ignore[type-var]
        while len(rest) > 1:
            half = (len(rest) + 1) // 2
            rest = ufunc(rest[:half], rest[-half:])
        return rest[0]


def added_at(base: Any, index: tuple[Any, ...], values: Any) -> Any:
    """Give a copy of `base` with `values` added at an index, whose entries may repeat."""
    if not (tensors := [each for each in (base, *index, values) if isinstance(each, Tensor)]):
        np.add.at(result := np.array(base, dtype=float), index, values)
        return result
    whole = _blank(tensors, np.shape(base))
    if _picks_from_last_axis(index, whole.ndim):
        first, steps = whole[..., :1], _from_start(index[-1], whole.shape[-1])
    else:
        at = whole.view.at[_with_ellipsis(index)]
        if np.array_equal(at.ravel(), whole.view.at.ravel()):
            return base + np.broadcast_to(values, at.shape).reshape(whole.shape)
        first, steps = Tensor(whole.tape, View(whole.view.buffer, positions((), ()))), at
    whole.assign(base)
    first.assign(values, steps, operation="scatter")
    return whole


def _picks_from_last_axis(index: tuple[Any, ...], axes: int) -> bool:
    before = index[:-1]
    is_last = len(before) == axes - 1 or any(each is ... for each in before)
    are_whole = all(
        each is ... or (isinstance(each, slice) and each == slice(None)) for each in before
    )
    return bool(index) and is_last and are_whole and np.ndim(index[-1]) == 1


def _from_start(picks: Any, length: int) -> Any:
    """Check constant picks, and count the negative ones from the start."""
    return picks if isinstance(picks, Tensor) else np.arange(length)[np.asarray(picks)]


def _with_ellipsis(index: tuple[Any, ...]) -> tuple[Any, ...]:
    """Make NumPy give a view even of one number."""
    return index if any(each is ... for each in index) else (*index, ...)


def _blank(tensors: list[Tensor], shape: Ints) -> Tensor:
    return Tensor.empty(tensors[0].tape, shape, scratch=any(x.view.is_paged for x in tensors))


def _arithmetic(operation: str, like: Tensor, *pair: Any) -> Any:
    """Add, subtract or multiply, in as few instructions as give the same result."""
    views = [like._view_of(each) for each in pair]
    for k in (1,) if operation == "subtract" else (1, 0):
        this, other = pair[k], pair[1 - k]
        if views[k].buffer.number == (1.0 if operation == "multiply" else 0.0):
            shape = np.broadcast_shapes(views[0].at.shape, views[1].at.shape)
            return other if shape == other.shape else np.broadcast_to(other, shape)
        if (opposite := getattr(this, "opposite", None)) is not None:
            if operation == "multiply":
                return -(other * opposite)
            return other - opposite if operation == "add" else other + opposite
    for k in {"add": (1, 0), "subtract": (1,), "multiply": ()}[operation]:
        if factors := getattr(pair[k], "factors", ()):
            return like.compute(f"{operation}_product", views[1 - k], *factors)
    if operation != "subtract":
        # One order for both spellings finds more repeats, and needs fewer kernels.
        views.sort(key=lambda view: view.at.strides[-1:] != (8,))
    result = like.tape.compute(operation, views)
    return Tensor(like.tape, result, views if operation == "multiply" else ())


def _negative(_: Tensor, x: Tensor) -> Tensor:
    if x.opposite is not None:
        return x.opposite
    return Tensor(x.tape, x.compute("multiply", x, -1).view, opposite=x)


def _divide(_: Tensor, x: Any, divisor: Any) -> Any:
    """Multiply by the reciprocal, so that the slow division is done once for each divisor."""
    if not isinstance(divisor, Tensor):
        return x * (1 / np.asarray(divisor, float))
    if divisor.factors and divisor.factors[0] is divisor.factors[1]:
        return x * np.square(divisor.compute("reciprocal", divisor.factors[0]))
    return x * np.reciprocal(divisor)


def _power(_: Tensor, base: Any, exponent: Any) -> Any:
    if isinstance(exponent, Tensor) or np.ptp(exponent) or np.max(exponent) % 1:
        raise NotImplementedError("The tape has no operation power, but to one whole number.")
    count = int(np.max(exponent))
    product = reduce(np.multiply, [base] * abs(count), np.ones(np.shape(exponent)))
    return np.broadcast_to(
        product if count >= 0 else 1 / product, np.broadcast_shapes(base.shape, np.shape(exponent))
    )


def _matmul(_: Tensor, left: Any, right: Any) -> Any:
    if right.ndim == 1:
        return (left * right).sum(axis=-1)
    return (left[..., None] * (right if left.ndim == 1 else right[..., None, :, :])).sum(axis=-2)


def _rows(count: int, pieces: Sequence[Any], least: int = 0) -> Tensor:
    """Name memory for rows of at `least` that size, which are laid out as the pieces' rows are."""
    tensors = [each for each in pieces if isinstance(each, Tensor)]
    row = max(tensors, key=lambda each: each.size).view.at
    order = sorted(range(1, row.ndim), key=lambda axis: -abs(row.strides[axis]))
    size = math.prod(row.shape[1:])
    rows = _blank(tensors, (count, max(size, least)))[:, :size]
    return rows.reshape(count, *(row.shape[k] for k in order)).transpose(np.argsort([0, *order]))


def _concatenate(_: Tensor, pieces: Sequence[Any], axis: int = 0) -> Any:
    pieces = [np.moveaxis(each, axis, 0) for each in pieces]
    whole: Any = _rows(sum(map(len, pieces)), pieces)
    for each, stop in zip(pieces, accumulate(map(len, pieces)), strict=True):
        whole[stop - len(each) : stop].assign(each)
    return np.moveaxis(whole, 0, axis)


def _cumulative_sum(_: Tensor, x: Any, axis: int, include_initial: bool = False) -> Any:
    terms = np.moveaxis(x, axis, 0)
    # Each row reads the one before, so they must lie at least a vector register apart.
    totals: Any = _rows(len(terms) + 1, [terms], least=8)
    totals[0].assign(0)
    totals[1:].assign(totals[:-1], terms, operation="add")
    return np.moveaxis(totals[not include_initial :], 0, axis)


def _copy(_: Tensor, x: Tensor, order: str) -> Tensor:
    assert order == "C"
    (copied := _blank([x], x.shape)).assign(x)
    return copied


_REARRANGEMENTS = {
    "broadcast_to",
    "expand_dims",
    "moveaxis",
    "reshape",
    "squeeze",
    "swapaxes",
    "transpose",
}
_COMPOSITES: dict[str, Callable[..., Any]] = {
    **{name: partial(_arithmetic, name) for name in ("add", "subtract", "multiply")},
    "negative": _negative,
    "divide": _divide,
    "square": lambda _, x: x * x,
    "power": _power,
    "greater": lambda _, a, b: np.less(b, a),
    "greater_equal": lambda _, a, b: np.less_equal(b, a),
    "not_equal": lambda _, a, b: 1 - np.equal(a, b),
    "bitwise_and": lambda _, a, b: np.minimum(a, b),
    "bitwise_or": lambda _, a, b: np.maximum(a, b),
    "invert": lambda _, x: 1 - x,
    "clip": lambda _, x, low, high: np.minimum(np.maximum(x, low), high),
    "expit": lambda _, x: 1 / (1 + np.exp(-x)),
    "matmul": _matmul,
    "logaddexp": lambda _, a, b: np.maximum(a, b) + np.log1p(np.exp(np.fmax(-abs(a - b), -np.inf))),
    "concatenate": _concatenate,
    "cumulative_sum": _cumulative_sum,
    "copy": _copy,
    "stack": lambda _, pieces: np.concatenate([np.expand_dims(each, 0) for each in pieces]),
    "sum": lambda _, x, **options: x.sum(**options),
    "ones_like": lambda _, x: np.ones(x.shape),
    "shape": lambda _, x: x.shape,
    "ndim": lambda _, x: x.ndim,
}
