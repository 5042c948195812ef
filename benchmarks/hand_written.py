"""The joint model as a competent PyMC user writes it by hand: the fixed yardstick for speed."""

import time

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.interpolate import BSpline

POPULATION = ["beta", "sigma", "sd", "rho", "gamma", "alpha", "frailty_sd"]


def build(visits: pd.DataFrame, events: pd.DataFrame) -> pm.Model:
    """Declare the model with non-centred effects and 15 nodes on every row."""
    subjects = events.groupby("id").first()
    n, trt = len(subjects), subjects.trt.to_numpy()
    w = subjects[["trt", "age"]].to_numpy(float)
    w -= w.mean(0)
    who, when = visits.id.to_numpy(), visits.time.to_numpy()
    row, stop, hit = events.id.to_numpy(), events.stop.to_numpy(), events.event.to_numpy() == 1
    length = stop - events.start.to_numpy()
    x, weights = np.polynomial.legendre.leggauss(15)
    nodes, weights = stop[:, None] - length[:, None] * (x + 1) / 2, length[:, None] * weights / 2
    end = stop.max() * 1.000001
    knots = np.r_[[0] * 3, np.linspace(0, end, 7), [end] * 3]

    def basis(t):
        return BSpline.design_matrix(t.ravel(), knots, 3).toarray()

    with pm.Model() as model:
        beta = pm.Normal("beta", [visits.y.mean(), 0, 0, 0], 3)
        sigma, sd = pm.HalfNormal("sigma", 1.5), pm.HalfNormal("sd", 2, shape=2)
        rho, z = pm.Uniform("rho", -1, 1), pm.Normal("z", shape=(3, n))
        level = beta[0] + beta[2] * trt + sd[0] * z[0]
        slope = beta[1] + beta[3] * trt + sd[1] * (rho * z[0] + pt.sqrt(1 - rho**2) * z[1])
        pm.Normal("y", level[who] + slope[who] * when, sigma, observed=visits.y.to_numpy())

        gamma, alpha = pm.Normal("gamma", 0, 2, shape=2), pm.Normal("alpha", 0, 2, shape=2)
        steps = pm.Normal("steps", shape=8) * pm.HalfNormal("roughness", 0.5)
        spline = pt.concatenate([[0.0], pt.cumsum(steps)])
        spline += pm.Normal("log_rate", 0, 2) - pt.dot(basis(stop[hit]).mean(0), spline)
        start = pt.dot(w, gamma) + alpha[0] * (level - visits.y.mean()) + alpha[1] * slope
        start += pm.HalfNormal("frailty_sd", 1) * z[2]
        drift = alpha[0] * slope
        at_events = pt.dot(basis(stop[hit]), spline) + start[row[hit]] + drift[row[hit]] * stop[hit]
        at_nodes = pt.dot(basis(nodes), spline).reshape(nodes.shape)
        at_nodes += start[row][:, None] + drift[row][:, None] * nodes
        pm.Potential("events", at_events.sum() - (weights * pt.exp(at_nodes)).sum())
    return model


def ess_per_second(visits: pd.DataFrame, events: pd.DataFrame, seed: int = 1) -> float:
    """Give the lowest bulk ESS per CPU second of sampling."""
    compiled = nutpie.compile_pymc_model(build(visits, events))
    began = time.process_time()
    trace = nutpie.sample(compiled, chains=4, tune=400, draws=1000, seed=seed, progress_bar=False)
    seconds = time.process_time() - began
    return az.summary(trace, var_names=POPULATION, round_to="none").ess_bulk.min() / seconds
