"""The few operations in which NumPy and PyTensor differ.

Wherever these are used, `theta` has shape (..., parameters), an array over subjects has shape
(..., subjects), and one over time nodes has shape (..., nodes, segments). In the PyMC graph there
are no leading axes; in predictions they are latent points and parameter draws.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, gammaln, log_ndtr

type Array = Any
"""A NumPy array or a PyTensor variable."""


@dataclass(frozen=True)
class Ops:
    """One library's functions. `held` blocks gradients, and `sum_by` adds segments by subject."""

    exp: Callable[..., Array]
    log: Callable[..., Array]
    log1p: Callable[..., Array]
    expm1: Callable[..., Array]
    log_ndtr: Callable[..., Array]
    sqrt: Callable[..., Array]
    softplus: Callable[..., Array]
    sigmoid: Callable[..., Array]
    gammaln: Callable[..., Array]
    clip: Callable[..., Array]
    where: Callable[..., Array]
    concatenate: Callable[..., Array]
    ones_like: Callable[..., Array]
    cholesky: Callable[[Array], Array]
    held: Callable[[Array], Array]
    sum_by: Callable[[Array, Array, int], Array]


def _sum_by(values: np.ndarray, subject: np.ndarray, size: int) -> np.ndarray:
    totals = np.zeros((*values.shape[:-1], size))
    firsts = np.flatnonzero(np.diff(subject, prepend=-1))
    totals[..., subject[firsts]] = np.add.reduceat(values, firsts, axis=-1)
    return totals


NUMPY = Ops(
    exp=np.exp,
    log=np.log,
    log1p=np.log1p,
    expm1=np.expm1,
    log_ndtr=log_ndtr,
    sqrt=np.sqrt,
    softplus=lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    sigmoid=expit,
    gammaln=gammaln,
    clip=np.clip,
    where=np.where,
    concatenate=np.concatenate,
    ones_like=np.ones_like,
    cholesky=np.linalg.cholesky,
    held=lambda x: x,
    sum_by=_sum_by,
)


def pick(theta: Array, position: int) -> Array:
    """Take one parameter, shaped to broadcast over subjects."""
    return theta[..., position, None]
