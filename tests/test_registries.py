"""What keeps a registry's cost in proportion to its size leaves the density as it is."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cases import case, cohort, recurrent, terminal
from cohorts import MARKER, RECURRENT

import jointrec_bayes as jr
from jointrec_bayes.design.priors import set_priors
from jointrec_bayes.design.segments import Segments
from jointrec_bayes.likelihood import shards
from jointrec_bayes.likelihood.events import Events
from jointrec_bayes.likelihood.intensity import extend
from jointrec_bayes.likelihood.markers import given_measurements
from jointrec_bayes.ops import NUMPY
from jointrec_bayes.sampling.density import bind
from jointrec_bayes.sampling.procedure import first_target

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


def target_of(model, visits, events):
    blueprint, subjects = model._design(visits, events)
    return first_target(blueprint, subjects, set_priors(blueprint, subjects))


def by_subject(target, theta):
    arrays = target.arrays
    theta, effects, total = extend(NUMPY, arrays.layout, theta), [], 0
    if arrays.markers:
        gaussian, total = given_measurements(NUMPY, arrays, theta)
        effects = gaussian.mean
    events = Events.of(NUMPY, arrays, theta)
    total = total + events.log_likelihood(effects)
    return total - (events.log_survival_to_entry() if arrays.late_entry else 0)


@pytest.mark.parametrize("name", MODELS)
def test_each_subject_has_the_same_likelihood_in_a_shard(name, monkeypatch):
    visits, events = (
        pd.concat([table.assign(id=table.id + 4 * k) for k in range(8)], ignore_index=True)
        for table in cohort(late=True)
    )
    visits["y"] += np.linspace(-0.1, 0.1, len(visits))
    target = target_of(MODELS[name], None if name == "no marker" else visits, events)
    position = np.random.default_rng(0).normal(size=len(target.coordinates.layout))
    theta = target.coordinates.map(NUMPY, position).theta
    monkeypatch.setattr(shards, "SUBJECTS", 11)
    pieces = shards.shards(target)
    assert [each.subjects for each in pieces] == [10, 11, 11]
    found = np.concatenate([by_subject(each, theta) for each in pieces])
    np.testing.assert_allclose(found, by_subject(target, theta), rtol=1e-12)


def test_the_compiled_density_is_the_same_in_shards(plain_tables, monkeypatch):
    target = target_of(jr.JointModel(MARKER, RECURRENT), *plain_tables)
    position = np.random.default_rng(0).normal(size=target.size)
    expected, slopes = bind(target)(position)
    monkeypatch.setattr(shards, "SUBJECTS", 41)
    assert len(shards.shards(target)) == 4
    value, gradient = bind(target)(position)
    assert value == pytest.approx(expected, rel=1e-12)
    np.testing.assert_allclose(gradient, slopes, rtol=1e-9, atol=1e-10)


def test_a_shard_with_one_censored_measurement_leaves_the_target_whole(plain_tables, monkeypatch):
    visits, events = plain_tables
    limit = visits.y.nsmallest(3).max()
    model = jr.JointModel(jr.Marker(MARKER, lower_limit=limit), RECURRENT)
    monkeypatch.setattr(shards, "SUBJECTS", 2)
    assert len(shards.shards(target_of(model, visits, events))) == 1


@pytest.mark.parametrize("grading", [1.0, 3.0])
def test_staggered_nodes_err_ever_less_as_subjects_with_one_follow_up_are_added(grading):
    def mean_error(subjects):
        zeros = np.zeros(subjects)
        spans = Segments(*[np.arange(subjects)] * 3, zeros, zeros, zeros, zeros)
        times, weights = replace(spans, stop=zeros + 5).staggered_nodes(8, grading)
        return abs(np.sum(weights * np.maximum(times - 1.7, 0)) / subjects - 3.3**2 / 2)

    assert mean_error(10_000) < 1e-4
    assert mean_error(10_000) < mean_error(10) / 50
