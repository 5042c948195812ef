"""What a run of the sampler reports about itself."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from jointrec_bayes.design.layout import Layout
from jointrec_bayes.errors import counted

MAX_R_HAT = 1.01
MIN_ESS = 400
MAX_QUADRATURE_SHIFT = 0.1
_ADVICE = {
    "time": "choose a smoother baseline or trajectory",
    "frailty": "tighten the priors of the frailty and its loadings",
    "effects": 'few survive to entry, so tighten the links\' priors or use entry="as_observed"',
}


@dataclass(frozen=True)
class Diagnostics:
    """The worst value of each convergence check, and how the draws were made.

    Attributes
    ----------
    r_hat, ess : float
        The largest rank-normalised R-hat, and the smallest bulk or tail effective sample size.
    least_mixed, slowest : str
        The parameters that have them.
    divergences : int
        Divergent transitions after warm-up.
    quadrature_shifts : dict
        For each integral, the sd over posterior draws of the change in log likelihood on finer
        nodes. No posterior mean can move by more than about this many posterior sds.
    nodes : dict
        The nodes used on each time segment, over a frailty and along each random effect.
    tune, target_accept, runs, seed
        Warm-up draws and target acceptance of the last run, how many runs it took, and the seed.
        All are 0 for draws that came through `from_idata`.
    cpu_seconds : float
        CPU time of all runs, with their warm-up, starting values and checks.
    """

    r_hat: float
    ess: float
    least_mixed: str
    slowest: str
    divergences: int
    quadrature_shifts: dict[str, float] = field(default_factory=dict)
    nodes: dict[str, int] = field(default_factory=dict)
    tune: int = 0
    target_accept: float = 0.0
    runs: int = 0
    seed: int = 0
    cpu_seconds: float = 0.0

    @property
    def has_mixed(self) -> bool:
        """Whether R-hat and the effective sample size are good enough."""
        return self.r_hat <= MAX_R_HAT and self.ess >= MIN_ESS

    @property
    def quadrature_shift(self) -> float:
        """The combined error of all the integrals, in posterior sds."""
        return float(np.linalg.norm(list(self.quadrature_shifts.values())))

    @property
    def is_accurate(self) -> bool:
        """Whether finer quadrature would leave the posterior as it is."""
        return self.quadrature_shift <= MAX_QUADRATURE_SHIFT

    @property
    def problems(self) -> list[str]:
        """Each failed check, in words, with what to try."""
        found = []
        longer = "raise draws and tune, or simplify the model"
        if not self.r_hat <= MAX_R_HAT:
            found.append(
                f"R-hat is {self.r_hat:.3f} for {self.least_mixed}, above {MAX_R_HAT}: {longer}"
            )
        if self.ess < MIN_ESS:
            found.append(
                f"the effective sample size is {self.ess:.0f} for {self.slowest}, "
                f"below {MIN_ESS}: {longer}"
            )
        if self.divergences:
            found.append(
                f"{counted(self.divergences, 'divergence')} after warm-up: tighten the priors of "
                "what the data barely inform, or simplify the model"
            )
        if not self.is_accurate:
            worst = max(self.quadrature_shifts, key=self.quadrature_shifts.__getitem__)
            found.append(
                f"quadrature error may shift estimates by {self.quadrature_shift:.2g} sd: "
                f"{_ADVICE[worst]}"
            )
        return found


def mixing(draws: np.ndarray) -> pd.DataFrame:
    """Give each parameter's ESS and R-hat, from draws of shape (chains, draws, parameters)."""
    columns = ["ess_bulk", "ess_tail", "r_hat"]
    if draws.shape[1] < 4:
        return pd.DataFrame(np.nan, index=range(draws.shape[2]), columns=columns)
    from arviz_stats.base import array_stats  # A second to import, which predictions do not need.

    # One chain is compared with itself, half against half.
    chains = draws if len(draws) > 1 else np.stack(np.split(draws[0, : draws.shape[1] // 2 * 2], 2))
    with np.errstate(all="ignore"):
        values = [
            array_stats.ess(draws, chain_axis=0, draw_axis=1, method="bulk"),
            array_stats.ess(draws, chain_axis=0, draw_axis=1, method="tail", prob=(0.05, 0.95)),
            array_stats.rhat(chains, chain_axis=0, draw_axis=1),
        ]
    return pd.DataFrame(dict(zip(columns, values, strict=True)))


def worst_mixing(layout: Layout, draws: np.ndarray) -> tuple[float, float, str, str]:
    """Give the largest R-hat, the smallest ESS, and the parameters that have them."""
    table = mixing(draws).fillna({"ess_bulk": 0, "ess_tail": 0, "r_hat": np.inf})
    r_hat, ess = table["r_hat"], table[["ess_bulk", "ess_tail"]].min(axis=1)
    names = [f"({parameter.part}, {parameter.term})" for parameter in layout.parameters]
    return float(r_hat.max()), float(ess.min()), names[r_hat.argmax()], names[ess.argmin()]
