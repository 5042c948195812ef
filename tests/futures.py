"""What follows a history, by brute force and plain simulation, without the package."""

import numpy as np
import pandas as pd
from scipy.stats import qmc


def history(times=(), stop=0.0, id=1, entry=0.0, **columns):
    """Give the rows of one living subject with events at `times`."""
    cuts = [entry, *times] + ([] if len(times) and times[-1] == stop else [stop])
    rows = pd.DataFrame({"id": id, "start": cuts[:-1], "stop": cuts[1:]}, dtype=float)
    plain = {"dead": 0, "moved": 0, "other": 0, "x": 0.5, "arm": "A", "dose": 1.0}
    return rows.assign(id=id, event=1 * (rows.index < len(times)), **plain | columns)


def means(table, name="mean"):
    """Read a tidy table as {quantity: values}, naming parts as `part:quantity`."""
    names = (table.part + ":").fillna("") + table.quantity if "part" in table else table.quantity
    return {quantity: rows[name].to_numpy() for quantity, rows in table.groupby(names)}


def integrate(subject, end):
    """Give the posterior, and at its points: survival, and each process's count and first event."""
    # Quantiles need a finer grid along any axis that alone decides a quantity.
    points, levels = (
        (25 if subject.model.frailties else 101),
        (61 if len(subject.rows) < 9 else 301),
    )
    posterior, start = subject.posterior(points, levels), subject.rows[-1].stop
    edges = start + (end - start) * np.linspace(0, 1, 81) ** 3
    middles, u = (edges[1:] + edges[:-1]) / 2, np.reshape(posterior.u or 0.0, (-1, 1))
    masses = {}
    for process in subject.model.processes:
        at = subject.at(middles, posterior.b, process, inside=end)
        plain = np.atleast_2d(np.exp(process.log_rate(at)) * np.diff(edges))[:, None]
        masses[process.column] = plain * np.exp(process.loadings.get(0, 0.0) * u)
    causes = [p.column for p in subject.model.processes if p.terminal]
    hazard = sum((masses[cause] for cause in causes), 1e-100 + 0 * middles)

    def until(stopping, counted):
        reached = np.exp(stopping - stopping.cumsum(axis=-1))
        return np.sum(counted * reached * -np.expm1(-stopping) / stopping, axis=-1)

    found = {column: until(hazard, mass) for column, mass in masses.items()}
    if "event" in masses:
        found["any_event"] = until(hazard + masses["event"], masses["event"])
    return posterior, found | {"survival": np.exp(-hazard.sum(axis=-1))}


def simulate(subject, end, latent=None, paths=8192):
    """Count the events of each path, one after another. `latent` fixes b and u, else drawn."""
    uniforms = iter(qmc.Sobol(400, rng=0).random(paths).T)
    if latent is None:
        posterior = subject.posterior(25, 61)
        picks = np.searchsorted(posterior.weights.T.cumsum(), next(uniforms))
        level, point = np.unravel_index(picks, posterior.weights.T.shape)
        b, u = posterior.b[:, point], posterior.u[0][level, None]
    else:
        b, u = (
            np.tile(np.reshape(latent[0], (-1, 1, 1)), (paths, 1)),
            np.full((paths, 1), latent[1]),
        )

    def next_time(process, going, now, earlier):
        edges = now[:, None] + (end - now[:, None]) * np.linspace(0, 1, 81) ** 4
        middles = (edges[:, 1:] + edges[:, :-1]) / 2
        at = subject.at(middles, b[:, going], process, inside=end)
        at.prior += earlier
        if earlier and process.gap:
            at.clock = np.maximum(middles - now[:, None], 1e-300)
        logs = process.log_rate(at) + process.loadings.get(0, 0.0) * u[going]
        masses = np.exp(logs) * np.diff(edges)
        wait = -np.log(next(uniforms)[going, None])
        used = np.clip((wait - masses.cumsum(axis=1)) / (masses + 1e-300) + 1, 0, 1)
        return np.where(
            masses.sum(axis=1) > wait[:, 0], now + (used * np.diff(edges)).sum(1), np.inf
        )

    recurrent, *causes = subject.model.processes
    going, now = np.arange(paths), np.full(paths, subject.rows[-1].stop)
    last = np.min([end + 0 * now, *(next_time(cause, going, now, 0) for cause in causes)], axis=0)
    counts = np.zeros(paths, int)
    while len(going):
        now = next_time(recurrent, going, now, counts.max())
        going, now = going[now < last[going]], now[now < last[going]]
        counts[going] += 1
    return counts
