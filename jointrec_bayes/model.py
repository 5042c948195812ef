"""The joint model as users state it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from jointrec_bayes.checks.estimability import check_estimable
from jointrec_bayes.checks.identifiability import warn_if_weak
from jointrec_bayes.data.cohort import Cohort
from jointrec_bayes.data.groups import constant_columns
from jointrec_bayes.data.reading import read_cohort
from jointrec_bayes.design.ambiguity import refuse_ambiguity
from jointrec_bayes.design.arrays import check_follow_up
from jointrec_bayes.design.blueprint import Blueprint, draw_up
from jointrec_bayes.design.learning import Learnt, learn
from jointrec_bayes.design.pilots import require_same_meanings
from jointrec_bayes.design.priors import set_priors
from jointrec_bayes.errors import FormulaError, known_keywords, read_seed, require_choice
from jointrec_bayes.fit import Fit, warn_unless_converged
from jointrec_bayes.output import tables, text
from jointrec_bayes.output.result import Result, installed_versions
from jointrec_bayes.output.tree import as_tree, own_draws
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.posterior.stated import Parameters, parameter_vector, read_effects, stated_terms
from jointrec_bayes.sampling.diagnostics import Diagnostics, worst_mixing
from jointrec_bayes.simulation.planned import Plan, require_knots, simulate_study
from jointrec_bayes.spec.parts import Marker, Recurrent, Terminal, VisitProcess
from jointrec_bayes.spec.prior import Prior
from jointrec_bayes.spec.specification import Specification, as_parts, as_priors

if TYPE_CHECKING:
    import pymc as pm


@known_keywords
class JointModel:
    r"""Biomarker trajectories and event processes that share random effects.

    .. math::

        y_{ij} &= m_i(t_{ij}) + e_{ij}, \qquad m_i(t) = x_i(t)'\beta + z_i(t)'b_i \\
        \lambda_i(t) &= Y_i(t)\,\lambda_0(t)\exp\{\gamma'w_i(t) + \alpha_v m_i(t)
                        + \alpha_s m_i'(t) + \kappa'b_i + u_i\} \\
        h_i(t) &= h_0(t)\exp\{\text{its own terms} + \zeta u_i\}

    A model holds no data, and nothing that it does changes it.

    Parameters
    ----------
    marker, recurrent, terminal : str, part, or list of them, optional
        A formula is short for `Marker`, `Recurrent` or `Terminal` with default options. At least
        one event part is needed.
    id : str
        The column of both tables that identifies a subject.
    time : str
        The time column of `visits`. In an event formula this name is the running time.
    time_unit : str, optional
        Such as ``"years"``, shown beside results.
    entry : {"as_observed", "truncated"}, optional
        What a first start after 0 means, if there is a terminal part. With ``"as_observed"``, risk
        starts there and the latent distribution describes those who entered. With
        ``"truncated"``, it describes everyone at time 0, and the likelihood is divided by the
        chance of surviving to entry.
    priors : dict, optional
        ``{part: {term: Prior}}``, in the user's units. `prior_table` lists the names.
    visit_process : str or VisitProcess, optional
        Such as ``"~ value(y)"``, to model visits that the marker prompts.
    """

    def __init__(
        self,
        marker: str | Marker | Sequence[str | Marker] | None = None,
        recurrent: str | Recurrent | Sequence[str | Recurrent] | None = None,
        terminal: str | Terminal | Sequence[str | Terminal] | None = None,
        *,
        id: str = "id",
        time: str = "time",
        time_unit: str | None = None,
        entry: Literal["as_observed", "truncated"] | None = None,
        priors: Mapping[str, Mapping[str, Prior]] | None = None,
        visit_process: str | VisitProcess | None = None,
    ) -> None:
        parts = (
            as_parts(marker, Marker),
            as_parts(recurrent, Recurrent),
            as_parts(terminal, Terminal),
        )
        self._spec = Specification(
            *parts,
            id,
            time,
            time_unit,
            entry,
            as_priors(priors),
            as_parts(visit_process, VisitProcess),
        )

    def fit(
        self,
        visits: pd.DataFrame | None,
        events: pd.DataFrame,
        *,
        seed: int | None = None,
        draws: int | None = None,
        tune: int | None = None,
        chains: int = 4,
        cores: int | None = None,
        progress: bool = True,
        prior_only: bool = False,
        backend: Literal["numba", "jax"] = "numba",
    ) -> Fit:
        """Sample the posterior with NUTS.

        R-hat, effective sample sizes, divergences and the quadrature error are checked. If one
        fails, the run is repeated longer, with smaller steps or on finer nodes.

        Parameters
        ----------
        visits : pandas.DataFrame or None
            One row for each measurement time; None without a marker.
        events : pandas.DataFrame
            Start-stop rows. A row covers (start, stop], and its event happens at the stop.
        seed : int, optional
            The same seed gives the same draws on any number of cores.
        draws, tune : int, optional
            Kept and warm-up draws of each chain; by default 1,000 and 250. Stating either gives
            exactly one run, and a failed check only warns.
        chains : int
        cores : int, optional
            How many cores to use; by default, all. With more cores than chains, a large cohort's
            subjects are shared among them.
        progress : bool
            Whether to show progress, in a terminal or a notebook.
        prior_only : bool
            Sample the prior. The data then only set its scale.
        backend : {"numba", "jax"}
            ``"numba"`` runs on the CPU, through Numba's LLVM library. ``"jax"`` evaluates the same
            graph in double precision on JAX's default device. It needs the ``jax`` extra, and is
            meant for a GPU, where its speed is unmeasured.

        Warns
        -----
        ConvergenceWarning
            If a check still fails. The fit then says so wherever it is printed.
        IdentifiabilityWarning
            If links are all but collinear, the data say little about a link, or a
            linked slope barely varies between subjects.
        """
        from jointrec_bayes.sampling import procedure  # Only sampling waits for PyMC and nutpie.

        seed = read_seed(seed)
        for option, flag in (("progress", progress), ("prior_only", prior_only)):
            require_choice(option, flag, [True, False])
        settings = procedure.first_settings(draws, tune, chains, cores, progress, backend)
        blueprint, cohort = self._design(visits, events)
        priors = set_priors(blueprint, cohort)
        if not prior_only:
            check_estimable(blueprint, cohort, priors)
        others = constant_columns(cohort, visits, events)
        may_rerun = draws is None and tune is None
        sampled, statistics, diagnostics = procedure.sample(
            blueprint, None if prior_only else cohort, priors, settings, seed, may_rerun
        )
        posterior = Posterior(blueprint, cohort, sampled, prior_only=prior_only)
        idata = as_tree(blueprint.layout, sampled, statistics, prior_only)
        result = Result(posterior, idata, priors, diagnostics, installed_versions(), others)
        warn_if_weak(posterior, priors)
        return warn_unless_converged(Fit(result))

    def given(
        self,
        visits: pd.DataFrame | None,
        events: pd.DataFrame,
        parameters: Parameters | Fit,
        effects: pd.DataFrame | None = None,
    ) -> Fit:
        """Make a `Fit` of one draw at stated values, with no sampling and no rank check.

        Parameters
        ----------
        visits, events : pandas.DataFrame
            As in `fit`.
        parameters : dict or Fit
            ``{part: {term: value}}`` for every parameter, as `Fit.parameters` gives it; knots that
            are not stated are then placed by these tables. Or a fit of this model, whose medians,
            knots and levels are used.
        effects : pandas.DataFrame, optional
            Fixes the latent effects too: columns ``id``, each random term, and ``frailty`` (u, on
            the log scale). Several rows of one id are equally likely draws.
        """
        values, learnt = self._stated(parameters)
        blueprint, cohort = self._design(visits, events, stated_terms(values), learnt)
        theta = parameter_vector(blueprint, values)
        for marker in blueprint.markers:
            if not theta[list(marker.scales)].all():
                raise FormulaError(
                    f"{marker.part.name}: {' and '.join(marker.family.terms)} must be positive."
                )
        stated = None if effects is None else read_effects(blueprint, cohort, effects)
        posterior = Posterior(blueprint, cohort, theta[None, None], stated)
        idata = as_tree(blueprint.layout, posterior.draws, None, prior_only=False)
        others = constant_columns(cohort, visits, events)
        return Fit(Result(posterior, idata, None, None, installed_versions(), others))

    def simulate(
        self,
        parameters: Parameters | Fit,
        subjects: int | pd.DataFrame,
        *,
        visit_times: Any = None,
        follow_up: Any,
        entry: Any = 0.0,
        seed: int | None = None,
        latent: bool = False,
    ) -> tuple[Any, ...]:
        """Simulate a planned study.

        Parameters
        ----------
        parameters : dict or Fit
            Every parameter's value, or a pilot fit, whose medians, knots and levels are used.
            With a dict, splines need stated knots and boundaries.
        subjects : int or pandas.DataFrame
            How many, or one row of covariates for each.
        visit_times : sequence of float
            Times since entry at which the markers are measured, while follow-up lasts.
        follow_up : float, sequence, pandas.Series or str
            Time from entry to censoring: one number, a list in the order of `subjects`, a Series or
            dict by id, or a column's name.
        entry : float, sequence, pandas.Series or str
            When follow-up starts, given in the same way.
        seed : int, optional
            One seed gives the same people and events under any visit schedule.
        latent : bool
            Whether to return the true latent effects too, as `given` takes them.

        Returns
        -------
        tuple
            ``(visits, events)``, or with `latent` ``(visits, events, effects)``. `visits` is None
            without a marker.
        """
        values, pilot = self._stated(parameters)
        plan = Plan(subjects, visit_times, follow_up, entry)
        simulated = simulate_study(
            self._spec, values, pilot, plan, np.random.default_rng(read_seed(seed))
        )
        return simulated if latent else simulated[:2]

    def prior_table(self, visits: pd.DataFrame | None, events: pd.DataFrame) -> pd.DataFrame:
        """List every prior in force, in the user's units.

        Returns
        -------
        pandas.DataFrame
            Indexed by ``(part, term)``: the ``prior``, its central 95 % range, what it
            ``applies_to``, and its ``source``. A default prior for an intercept applies at the
            covariates' means; a stated prior always applies to the parameter itself.
        """
        blueprint, cohort = self._design(visits, events)
        return tables.prior_table(blueprint.layout, set_priors(blueprint, cohort))

    def pymc(self, visits: pd.DataFrame | None, events: pd.DataFrame) -> "pm.Model":
        """Build the PyMC model that `fit` samples.

        Its free variables are the decorrelated ``coordinates`` and the whitened ``scores_k`` of
        the random effects; frailties are integrated out. It names each part's parameters, and
        ``value(y)``, ``slope(y)`` and ``log_intensity(part)``, less the frailty, at the stop of
        each row of `events`, sorted by id and time. The priors are a potential, so draw from them
        with ``fit(prior_only=True)``, not with PyMC's ``sample_prior_predictive``.
        """
        from jointrec_bayes.graph.named import named_model
        from jointrec_bayes.sampling import procedure

        blueprint, cohort = self._design(visits, events)
        target = procedure.first_target(blueprint, cohort, set_priors(blueprint, cohort))
        return named_model(blueprint, cohort, procedure.prepare(blueprint, cohort, target).target)

    def from_idata(
        self, visits: pd.DataFrame | None, events: pd.DataFrame, idata: xr.DataTree
    ) -> Fit:
        """Make a `Fit` from your own sampling of `pymc`, with another sampler or added potentials.

        Parameters
        ----------
        visits, events : pandas.DataFrame
            The tables that `pymc` was given.
        idata : xarray.DataTree
            The draws, which must hold each part's variable.

        Raises
        ------
        DataError
            If the draws hold a variable that `pymc` did not declare. Predictions would ignore it.

        Warns
        -----
        ConvergenceWarning
            If R-hat, an effective sample size or a divergence fails its check.
        """
        blueprint, cohort = self._design(visits, events)
        draws, statistics = own_draws(blueprint, cohort, idata)
        divergences = (
            int(statistics["diverging"].sum()) if statistics and "diverging" in statistics else 0
        )
        diagnostics = Diagnostics(*worst_mixing(blueprint.layout, draws), divergences)
        tree, others = (
            as_tree(blueprint.layout, draws, statistics, False),
            constant_columns(cohort, visits, events),
        )
        posterior, priors = Posterior(blueprint, cohort, draws), set_priors(blueprint, cohort)
        return warn_unless_converged(
            Fit(Result(posterior, tree, priors, diagnostics, installed_versions(), others))
        )

    def __repr__(self) -> str:
        return text.as_text("Joint model", text.model_facts(self._spec))

    def _repr_html_(self) -> str:
        return text.as_html("Joint model", text.model_facts(self._spec))

    def _stated(self, parameters: Parameters | Fit) -> tuple[Parameters, Learnt | None]:
        if not isinstance(parameters, Fit):
            return parameters, None
        pilot = parameters._posterior.blueprint
        require_knots(self._spec, pilot.learnt)
        require_same_meanings(self._spec, pilot)
        return parameters.parameters(), pilot.learnt

    def _design(
        self,
        visits: object,
        events: object,
        terms: list[str] | None = None,
        learnt: Learnt | None = None,
    ) -> tuple[Blueprint, Cohort]:
        cohort = read_cohort(self._spec, visits, events, learnt.coding if learnt else None, terms)
        refuse_ambiguity(self._spec, cohort)
        blueprint = draw_up(self._spec, learnt or learn(self._spec, cohort))
        check_follow_up(blueprint, cohort)
        return blueprint, cohort
