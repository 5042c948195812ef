"""Counts, first events and survival over a window, given the latent effects."""

from functools import cache

import numpy as np
from numpy.polynomial import legendre

from jointrec_bayes.design.segments import gauss_legendre
from jointrec_bayes.forecasting.recursion import Recursion
from jointrec_bayes.forecasting.window import Window
from jointrec_bayes.posterior.estimates import Label
from jointrec_bayes.posterior.latent import Latent

_NODES = 5


class Course:
    r"""Evaluates a window's quantities, each of shape (points, draws, subjects, times).

    With :math:`S = e^{-H}`, ``count`` is :math:`\int S \lambda`, ``any_event`` is
    :math:`\int \lambda e^{-\Lambda - H}`, and a cause's ``incidence`` is :math:`\int S h`.
    The count of a process with memory takes `pieces` steps in each cell.
    """

    def __init__(self, window: Window, pieces: int) -> None:
        recurrent, causes = window.blueprint.recurrent, window.blueprint.causes
        self.window = window
        self.causes = [cause.part.name for cause in causes]
        self.names_parts = len(recurrent) > 1 or len(causes) > 1
        self.rates = {p.part.name: window.rates([p, *causes], _NODES) for p in recurrent}
        self.terminal_rates = window.rates(causes, _NODES) if causes and not recurrent else []
        self.recursions = {
            p.part.name: Recursion(window, p, pieces) for p in recurrent if p.part.has_memory
        }

    def __call__(self, latent: Latent) -> dict[Label, np.ndarray]:
        """Give every quantity of a forecast."""
        results: dict[Label, np.ndarray] = {}
        hazards = [rate.masses(latent) for rate in self.terminal_rates]
        for name, rates in self.rates.items():
            own, *hazards = (rate.masses(latent) for rate in rates)
            if hazards:
                (first,) = self._before(sum(hazards, own), [own])
            else:
                first = -np.expm1(-self._total(own))
            if name in self.recursions:
                entries = self.recursions[name].expected_count(latent)
                count = np.maximum(entries, first)
            else:
                count = (
                    self._before(sum(hazards[1:], hazards[0]), [own])[0]
                    if hazards
                    else self._total(own)
                )
            part = name if self.names_parts else None
            results |= {(part, "count"): count, (part, "any_event"): first}
        results[None, "survival"] = np.exp(-sum(map(self._total, hazards), np.zeros(1)))
        if len(hazards) > 1:
            incidences = self._before(sum(hazards[1:], hazards[0]), hazards)
            results |= {(c, "incidence"): v for c, v in zip(self.causes, incidences, strict=True)}
        return results

    def _total(self, masses: np.ndarray) -> np.ndarray:
        return self.window.accumulate(masses.sum(axis=-3))

    def _before(self, stopping: np.ndarray, counted: list[np.ndarray]) -> list[np.ndarray]:
        """Give the expected events of each `counted` process until a `stopping` event.

        The chance of stopping in a cell is exact, and only its ratio to each count is taken by
        quadrature. So chances sum to 1, and a rate so high that it stops at once does no harm.
        """
        stopping = stopping + 1e-150
        in_cell = stopping.sum(axis=-3)
        flat = stopping.reshape(*stopping.shape[:-2], -1)
        going = np.exp(np.minimum(_integrals_to_first_node() @ flat, 0)).reshape(stopping.shape)
        reached = np.exp(-np.cumulative_sum(in_cell[..., :-1], axis=-1, include_initial=True))
        scale = reached * -np.expm1(-in_cell) / _over_nodes(stopping, going)
        return [self.window.accumulate(scale * _over_nodes(each, going)) for each in counted]


def _over_nodes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first * second).sum(axis=-3)


@cache
def _integrals_to_first_node() -> np.ndarray:
    """Map the masses at a cell's nodes to the integral from each node back to the first."""
    shares, weights = gauss_legendre(_NODES)
    interpolants = np.linalg.inv(legendre.legvander(2 * shares - 1, _NODES - 1))
    integrals = legendre.legval(2 * shares - 1, legendre.legint(interpolants)).T / (2 * weights)
    return integrals[0] - integrals
