"""Effective samples per CPU second, beside the hand-written model and JMbayes2."""

import shutil
import subprocess
import tempfile
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.cases import REAL, VARIED, case, data_folder, varied
from benchmarks.measuring import isolated, peak_gigabytes
from jointrec_bayes.sampling.diagnostics import MAX_R_HAT, MIN_ESS, mixing

LINKS = r"(?:value|slope)\("
BURN_IN = 500  # JMbayes2's default.


def ours(name: str | int) -> dict[str, float]:
    """Fit with defaults, after `first_fit`'s costs. The seconds count all but reading the data."""
    model, visits, events = case(name)
    model.pymc(visits, events)
    fit = model.fit(visits, events, seed=1, progress=False)
    assert fit.converged
    ess, seconds = fit.summary()["ess_bulk"], fit.diagnostics.cpu_seconds
    is_link = ess.index.get_level_values("term").str.match(LINKS)
    return {
        "CPU s": seconds,
        "lowest ESS/s": ess.min() / seconds,
        "association ESS/s": ess[is_link].min() / seconds,
        "peak GB": peak_gigabytes(),
    }


def first_fit(name: str | int, seed: int) -> dict[str, float]:
    """Give the CPU seconds of a process's first fit, after imports, and of the same fit again."""
    model, visits, events = varied(name, 1000) if name in VARIED else case(name)
    for module in ("jointrec_bayes.sampling.procedure", "arviz_stats.base"):
        import_module(module)
    seconds = {}
    for which in ("first fit", "second fit"):
        began = time.process_time()
        fit = model.fit(visits, events, seed=seed, progress=False)
        seconds[which] = time.process_time() - began
    assert fit.converged
    return seconds | {"reruns": fit.diagnostics.runs - 1}


def first_fits(seeds: int = 3) -> pd.DataFrame:
    """Compare first fits with second ones and, on real data, with JMbayes2's whole process."""
    rows, has_peer = {}, has_jmbayes2()
    for name in (*(REAL if data_folder() else ()), 500, *VARIED):
        runs = pd.DataFrame(
            [isolated(first_fit, name, k) for k in range(seeds if name in REAL else 1)]
        )
        rows[name] = dict(runs.median()) | {
            "slowest first fit": runs["first fit"].max(),
            "reruns": runs["reruns"].sum(),
        }
        if name in REAL and has_peer:
            whole = jmbayes2(name, BURN_IN + 3000)[2]
            rows[name] |= {"JMbayes2": whole, "share": rows[name]["first fit"] / whole}
    return pd.DataFrame(rows).T.rename_axis("CPU s")


def hand_written(subjects: int) -> float:
    """Give the hand-written model's lowest ESS per second."""
    from benchmarks.hand_written import ess_per_second

    return ess_per_second(*case(subjects)[1:])


def has_jmbayes2() -> bool:
    """Tell whether R and JMbayes2 are installed."""
    command = ["Rscript", "-e", "library(JMbayes2)"]
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(command, capture_output=True).returncode
    )


def jmbayes2(name: str | int, iterations: int) -> tuple[pd.DataFrame, float, float]:
    """Give JMbayes2's draws, and the CPU seconds of its MCMC and of its whole process."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{table}.csv" for table in ("visits", "events", "draws")]
        for table, path in zip(case(name)[1:], paths, strict=False):
            table.to_csv(path, index=False)
        script = Path(__file__).with_name("jmbayes2.R")
        command = [
            "Rscript",
            script,
            name if name in REAL else "simulated",
            *paths,
            str(iterations),
        ]
        printed = subprocess.run(command, capture_output=True, check=True)
        draws = pd.read_csv(paths[-1]).set_index(["chain", "draw"])
    mcmc, whole = map(float, printed.stdout.splitlines()[-1].split())
    return draws, mcmc, whole


def jmbayes2_mixing(draws: pd.DataFrame) -> pd.DataFrame:
    """Give each parameter's ESS and R-hat, computed as ours are."""
    chains = draws.to_numpy().reshape(*draws.index.remove_unused_levels().levshape, -1)
    return mixing(chains).set_axis(draws.columns)


def jmbayes2_speed(name: str | int) -> dict[str, float]:
    """Fit with JMbayes2's defaults. The seconds are those of its MCMC alone."""
    draws, mcmc, _ = jmbayes2(name, BURN_IN + 3000)
    ess = jmbayes2_mixing(draws.filter(regex=LINKS))["ess_bulk"].min()
    return {"JMbayes2 ESS/s": ess / mcmc}


def jmbayes2_to_convergence(name: str | int, most: int = 12_000) -> float:
    """Give the CPU seconds of the shortest JMbayes2 process that passes our R-hat and ESS checks.

    One long run is cut in steps of 500 draws, and the whole process's time is cut in proportion.
    That spares JMbayes2 part of its start-up.
    """
    draws, _, whole = jmbayes2(name, BURN_IN + most)
    for kept in range(500, most + 1, 500):
        table = jmbayes2_mixing(draws.query(f"draw <= {kept}"))
        if table["r_hat"].max() <= MAX_R_HAT and table.filter(like="ess").min(axis=None) >= MIN_ESS:
            return whole * (BURN_IN + kept) / (BURN_IN + most)
    return np.nan


def against_hand_written(sizes: tuple[int, ...] = (500,)) -> pd.DataFrame:
    """Compare the lowest bulk ESS per CPU second on simulated cohorts."""
    rows = {n: isolated(ours, n) | {"hand-written ESS/s": isolated(hand_written, n)} for n in sizes}
    table = pd.DataFrame(rows).T[["lowest ESS/s", "hand-written ESS/s"]].rename_axis("subjects")
    return table.assign(ratio=np.divide(*table.T.to_numpy()))


def against_jmbayes2(names: tuple[str | int, ...] = (*REAL, 500)) -> pd.DataFrame:
    """Compare the association parameters' lower bulk ESS per CPU second."""
    names, has_peer = tuple(n for n in names if n not in REAL or data_folder()), has_jmbayes2()
    rows = {
        name: isolated(ours, name) | (jmbayes2_speed(name) if has_peer else {}) for name in names
    }
    table = pd.DataFrame(rows).T.rename_axis("data")
    return (
        table.assign(ratio=table["association ESS/s"] / table["JMbayes2 ESS/s"])
        if has_peer
        else table
    )
