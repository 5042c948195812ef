"""Run the studies, and write docs/validation.md."""

import argparse
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jointrec_bayes as jr
from benchmarks.tables import markdown
from models.plug_in import LINKS
from studies import calibration, coverage, markers, references

DOCS = Path(__file__).parents[1] / "docs"


def calibration_row(study: jr.Study) -> dict[str, object]:
    """Sum one calibration study up."""
    tests, rows = calibration.uniformity(study).stack(), study.estimates
    row = {
        "converged": f"{study.runs.converged.sum()} of {len(study.runs)}",
        "failed": (study.runs.error != "").sum(),
        "tests": len(tests),
        "with p < 0.05": (tests < 0.05).sum(),
        "smallest adjusted p": f"{min(1, tests.min() * len(tests)):.2f}",
    }
    for prob in (0.5, 0.95):
        covered = (abs(2 * rows["rank"] - 1) <= prob).groupby(rows.replicate).mean()
        row[f"{100 * prob:.0f} % coverage"] = f"{covered.mean():.3f} ± {covered.sem():.3f}"
    return row


def priors_beside(study: jr.Study) -> pd.DataFrame:
    """List the stated priors, and how much of each one's spread is left after the fit."""
    spread = study.estimates.groupby(["part", "term"]).truth.std()
    left = study.summary().rmse.droplevel(["scenario", "analysis"]) / spread
    rows = [
        (part, f"`{term}`", repr(prior), f"{left[part, term]:.2f}")
        for part, own in calibration.PRIORS.items()
        for term, prior in own.items()
    ]
    columns = ["part", "term", "prior", "RMSE over prior sd, with death"]
    return pd.DataFrame(rows, columns=columns).set_index("part")


def plot_ranks(studies: dict[str, jr.Study]) -> Figure:
    """Draw each parameter's distribution function of ranks, less the uniform one."""
    figure, grid = Figure(figsize=(9, 2.8), layout="constrained"), np.linspace(0, 1, 101)
    axes = figure.subplots(1, len(studies), sharey=True)
    for ax, (name, study) in zip(axes, studies.items(), strict=True):
        band = 1.96 * np.sqrt(grid * (1 - grid) / len(study.runs))
        ax.fill_between(grid, -band, band, color="0.85")
        for _, ranks in study.estimates.groupby(["part", "term"])["rank"]:
            below = np.searchsorted(np.sort(ranks), grid, side="right") / len(ranks)
            ax.plot(grid, below - grid, color="C0", linewidth=0.6, alpha=0.6)
        ax.set(title=name, xlabel="Share of draws below the truth")
    axes[0].set(ylabel="Excess over uniform")
    return figure


def with_errors(summary: pd.DataFrame) -> str:
    """Tabulate operating characteristics, each with its Monte Carlo error."""
    table = summary[["truth"]].copy()
    for name in ("bias", "rmse", "coverage"):
        pairs = zip(summary[name], summary[f"{name}_mcse"], strict=True)
        table[name] = [f"{value:.3f} ± {error:.3f}" for value, error in pairs]
    return markdown(table.rename(index="`{}`".format, level="term"))


def reference_row(name: str, folder: Path) -> dict[str, object]:
    """Sum one reference fit up."""
    with warnings.catch_warnings(action="ignore", category=jr.DataWarning):
        fit = references.fit_of(name, folder)
    gaps = references.gaps(name, fit, folder)
    return {
        "converged": "yes" if fit.converged else "no",
        "parameters": len(gaps),
        "median gap, sds": f"{gaps.sds.median():.2f}",
        "largest gap, sds": f"{gaps.sds.max():.2f}",
        "largest gap, tolerances": f"{gaps.tolerances.max():.2f}",
    }


def write_page(replicates: int, kept: Path | None, data: Path) -> None:
    """Run what `kept` lacks, and fill the page in."""
    ranked = {
        name: design.run(replicates=replicates, folder=kept, seed=seed)
        for seed, (name, design) in enumerate(calibration.DESIGNS.items())
    }
    fixed = coverage.run(replicates=2 * replicates, folder=kept)
    summary = fixed.summary().droplevel("scenario").dropna(subset="truth")
    links = summary[summary.index.isin(LINKS, "term")].droplevel("part")
    rows = {name: calibration_row(study) for name, study in ranked.items()}
    agreement = {name: reference_row(name, data) for name in references.JOINT | references.FRAILTY}
    page = (
        Path(__file__)
        .with_name("page.md")
        .read_text(encoding="utf-8")
        .format(
            sbc_subjects=calibration.SUBJECTS,
            limit=calibration.LIMIT,
            knots=calibration.KNOTS,
            calibration=markdown(pd.DataFrame(rows).T.rename_axis("study")),
            priors=markdown(priors_beside(ranked["with death"])),
            cohorts=2 * replicates,
            coverage_subjects=coverage.SUBJECTS,
            converged=fixed.runs.query("analysis == 'joint model'").converged.sum(),
            coverage=with_errors(summary.loc["joint model"]),
            marker_cohorts=replicates // 5,
            marker_subjects=markers.SUBJECTS,
            value=markers.VALUE,
            slope=markers.SLOPE,
            markers=markdown(markers.coverage(replicates // 5, folder=kept)),
            shortcuts=with_errors(links.swaplevel().loc[LINKS]),
            references=markdown(pd.DataFrame(agreement).T.rename_axis("data")),
        )
    )
    (DOCS / "validation.md").write_text(page, encoding="utf-8")
    plot_ranks(ranked).savefig(DOCS / "ranks.png", dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=200, help="coverage takes twice as many")
    parser.add_argument("--folder", type=Path, help="keeps finished fits, to resume from")
    arguments = parser.parse_args()
    if "JOINTREC_DATA" not in os.environ:
        parser.error("set JOINTREC_DATA to a folder that holds data/ and reference/")
    write_page(arguments.replicates, arguments.folder, Path(os.environ["JOINTREC_DATA"]))
