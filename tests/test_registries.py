"""What keeps a registry's cost in proportion to its size leaves the density as it is."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cases import case, cohort, recurrent, terminal
from cohorts import MARKER, RECURRENT
from densities import assert_density_is_right, likelihood_in_numpy, target_of

import jointrec_bayes as jr
from jointrec_bayes.design.segments import Segments
from jointrec_bayes.likelihood import pages
from jointrec_bayes.sampling import nuts
from jointrec_bayes.sampling.density import Density

LINE, RATE = "y ~ time + (1 + time | id)", "Surv(start, stop, event) ~"
MODELS = {
    "everything": case(
        recurrent("dose + lab + prior_events(cap=2) + value(y)", "spline", clock="gap"),
        terminal(),
        entry="truncated",
    ).model,
    "bent": jr.JointModel(LINE, f"{RATE} ns(value(y), 2) + area(y)"),
    "censored": jr.JointModel(
        jr.Marker(LINE, family="student_t", lower_limit=0.3), f"{RATE} x + value(y)"
    ),
    "no marker": jr.JointModel(recurrent=f"{RATE} x"),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_density_is_the_same_on_pages(name, monkeypatch):
    visits, events = (
        pd.concat([table.assign(id=table.id + 4 * k) for k in range(8)], ignore_index=True)
        for table in cohort(late=True)
    )
    visits["y"] += np.linspace(-0.1, 0.1, len(visits))
    target = target_of(MODELS[name], None if name == "no marker" else visits, events)
    monkeypatch.setattr(pages, "SUBJECTS", 11)
    assert len(pages.Pages.of(target.arrays).members) == 3
    assert_density_is_right(target, tolerance=1e-4)


@pytest.mark.parametrize("censored", [1, 3])
def test_pages_may_have_no_censored_measurement(plain_tables, monkeypatch, censored):
    visits, events = plain_tables
    limit = visits.y.nsmallest(censored).max()
    model = jr.JointModel(jr.Marker(MARKER, lower_limit=limit), RECURRENT)
    monkeypatch.setattr(pages, "SUBJECTS", 20)
    target = target_of(model, visits, events)
    assert len(pages.Pages.of(target.arrays).members) == 8
    assert_density_is_right(target, tolerance=1e-4)


def test_a_seed_gives_the_same_draws_with_pages_on_several_threads(plain_tables, monkeypatch):
    monkeypatch.setattr(pages, "SUBJECTS", 20)
    monkeypatch.setattr(nuts, "PAGES_A_THREAD", 2)
    threaded, hand_over = [], nuts.python_model
    monkeypatch.setattr(nuts, "python_model", lambda *a: threaded.append(1) or hand_over(*a))
    model, options = jr.JointModel(MARKER, RECURRENT), {"draws": 30, "tune": 50, "chains": 2}
    with pytest.warns(jr.ConvergenceWarning):
        alone, shared = (
            model.fit(*plain_tables, seed=1, cores=cores, progress=False, **options)
            for cores in (2, 6)
        )
    assert len(threaded) == 1
    assert alone.idata.posterior.equals(shared.idata.posterior)


@pytest.mark.parametrize("grading", [1.0, 3.0])
def test_staggered_nodes_err_ever_less_as_subjects_with_one_follow_up_are_added(grading):
    def mean_error(subjects):
        zeros = np.zeros(subjects)
        spans = Segments(*[np.arange(subjects)] * 3, zeros, zeros, zeros, zeros)
        times, weights = replace(spans, stop=zeros + 5).staggered_nodes(8, grading)
        return abs(np.sum(weights * np.maximum(times - 1.7, 0)) / subjects - 3.3**2 / 2)

    assert mean_error(10_000) < 1e-4
    assert mean_error(10_000) < mean_error(10) / 50


@pytest.mark.parametrize("event_aware", [False, True])
@pytest.mark.parametrize("link", ["value(y)", "ns(value(y), 2)"])
def test_padding_is_harmless_beside_a_subject_with_very_many_events(event_aware, link):
    counts, rng = [1000, 5, 3, 0, 8], np.random.default_rng(0)
    ends = [np.linspace(0, 2, count + 2) for count in counts]
    events = pd.concat(
        pd.DataFrame(
            {
                "id": k,
                "start": t[:-1],
                "stop": t[1:],
                "event": t[1:] < 2,
                "dead": (t[1:] == 2) & (k % 2 == 1),
            }
        )
        for k, t in enumerate(ends)
    )
    visits = pd.DataFrame(
        {"id": np.arange(20) // 4, "time": np.arange(20) % 4 / 2, "y": rng.normal(size=20)}
    )
    parts = (
        jr.Recurrent(f"{RATE} {link}", baseline="piecewise", knots=[1.0]),
        jr.Terminal("Surv(start, stop, dead) ~ 1", baseline="constant"),
    )
    target = replace(
        target_of(jr.JointModel(LINE, *parts), visits, events), event_aware=event_aware
    )
    density, count = Density(target), len(target.coordinates.layout)
    prior = Density(replace(target, arrays=None, latent=0))
    for position in 3 * rng.normal(size=(40, target.size)):
        found = density(position)[0] - prior(position[:count])[0]
        assert found == pytest.approx(likelihood_in_numpy(target, position), rel=1e-8)
