"""The few operations in which NumPy and PyTensor differ.

Wherever these are used, `theta` has shape (..., parameters), an array over subjects has shape
(..., subjects), and one over time nodes has shape (..., nodes, segments). In the PyMC graph there
are no leading axes; in predictions they are latent points and parameter draws.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import erfcx, expit, gammaln

type Array = Any
"""A NumPy array, a tensor that stands for one on a tape, or a PyTensor variable."""


@dataclass(frozen=True)
class Ops:
    """One library's functions. `held` blocks gradients, and `sum_by` adds segments by subject."""

    exp: Callable[..., Array]
    log: Callable[..., Array]
    log1p: Callable[..., Array]
    expm1: Callable[..., Array]
    erfcx: Callable[..., Array]
    sqrt: Callable[..., Array]
    softplus: Callable[..., Array]
    sigmoid: Callable[..., Array]
    gammaln: Callable[..., Array]
    clip: Callable[..., Array]
    where: Callable[..., Array]
    concatenate: Callable[..., Array]
    ones_like: Callable[..., Array]
    held: Callable[[Array], Array]
    sum_by: Callable[[Array, Array, int], Array]


def softplus(x: Array) -> Array:
    """Give log(1 + e^x), to its full relative precision."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _sum_by(values: Array, subject: np.ndarray, size: int) -> Array:
    *leading, _ = values.shape
    firsts = np.flatnonzero(np.diff(subject, prepend=-1))
    totals = np.add.reduceat(np.broadcast_to(values, (*leading, len(subject))), firsts, axis=-1)
    if len(firsts) == size:
        return totals
    picks = np.full(size, len(firsts))
    picks[subject[firsts]] = np.arange(len(firsts))
    return np.concatenate([totals, np.zeros((*leading, 1))], axis=-1)[..., picks]


NUMPY = Ops(
    exp=np.exp,
    log=np.log,
    log1p=np.log1p,
    expm1=np.expm1,
    erfcx=erfcx,
    sqrt=np.sqrt,
    softplus=softplus,
    sigmoid=expit,
    gammaln=gammaln,
    clip=np.clip,
    where=np.where,
    concatenate=np.concatenate,
    ones_like=np.ones_like,
    held=lambda x: x,
    sum_by=_sum_by,
)


def pick(theta: Array, position: int) -> Array:
    """Take one parameter, shaped to broadcast over subjects."""
    return theta[..., position, None]
