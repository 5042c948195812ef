"""Parameter draws with the model and the cohort that they belong to."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.design.blueprint import Blueprint, ProcessDesign, draw_up
from jointrec_bayes.errors import (
    DataWarning,
    require_choice,
    warn,
)

# A standard deviation or a variance of zero is computed as this, which no result can tell apart.
_NEGLIGIBLE = 1e-30


@dataclass(frozen=True)
class StatedEffects:
    """Equally likely values (rows, latent names) of the latent effects, in order of subject."""

    subject: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Posterior:
    """Draws of shape (chains, draws, parameters)."""

    blueprint: Blueprint
    cohort: Cohort
    draws: np.ndarray
    effects: StatedEffects | None = None
    prior_only: bool = False

    @property
    def flat(self) -> np.ndarray:
        """The draws of all chains, as (draws, parameters)."""
        return self.draws.reshape(-1, self.draws.shape[-1])

    @cached_property
    def typical(self) -> np.ndarray:
        """The posterior medians."""
        return np.median(self.flat, axis=0)

    @cached_property
    def at_medians(self) -> "Posterior":
        """The posterior with its medians as the one draw."""
        return replace(self, draws=self.typical[None, None])

    @cached_property
    def grades(self) -> list[np.ndarray]:
        """The efforts and errors of the cohort's subjects, once `marginal.grade` has found them."""
        return []

    def with_new_sites(self) -> "Posterior":
        """Give new subjects one more random effect for each site term, in case theirs is unseen."""
        spec, learnt = self.blueprint.spec, self.blueprint.learnt
        if not spec.sites():
            return self
        return replace(self, blueprint=draw_up(spec, learnt, new_sites=True), effects=None)

    def thinned(self, count: int) -> np.ndarray:
        """Pick at most `count` evenly spaced draws, ready to compute with."""
        picks = np.linspace(0, len(self.flat) - 1, min(count, len(self.flat))).astype(int)
        return computable(self.blueprint, self.flat[picks])

    def processes(self, part: str | None) -> list[ProcessDesign]:
        """Find the named process; by default the recurrent ones, or else the terminal ones."""
        processes = self.blueprint.processes
        if part is None:
            return self.blueprint.recurrent or self.blueprint.causes
        require_choice("part", part, [process.part.name for process in processes])
        return [process for process in processes if process.part.name == part]

    def warn_past_data(self, times: np.ndarray, end: float | None = None) -> None:
        """Say by which rule a result continues past the last follow-up."""
        end = end or self.cohort.exit.max()
        if (latest := times.max(initial=0)) > end * (1 + 1e-9):
            warn(
                f"Time {latest:.4g} is past the last follow-up, {end:.4g}. There a spline or "
                "piecewise baseline stays level, splines in formulas continue as lines, and all "
                "other terms keep their form.",
                DataWarning,
            )


def computable(blueprint: Blueprint, theta: np.ndarray) -> np.ndarray:
    """Lift scales of zero just above it."""
    is_scale = [parameter.role == "scale" for parameter in blueprint.layout.parameters]
    return np.where(is_scale, np.maximum(theta, _NEGLIGIBLE), theta)
