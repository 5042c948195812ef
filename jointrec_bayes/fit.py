"""A fitted joint model, and everything that can be asked of it."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from jointrec_bayes.checks import battery
from jointrec_bayes.checks.findings import Findings
from jointrec_bayes.checks.residuals import residuals
from jointrec_bayes.data.groups import read_groups
from jointrec_bayes.errors import (
    ConvergenceWarning,
    FormulaError,
    known_keywords,
    read_seed,
    require_count,
    warn,
)
from jointrec_bayes.forecasting import individual, population
from jointrec_bayes.output import methods, storage, tables, text, tree
from jointrec_bayes.output.result import Result
from jointrec_bayes.posterior import curves, marginal, ratios
from jointrec_bayes.posterior.estimates import Estimates, read_times
from jointrec_bayes.posterior.state import Posterior, computable
from jointrec_bayes.posterior.subjects import Subjects, at_landmark, find_subjects
from jointrec_bayes.sampling.diagnostics import Diagnostics, mixing
from jointrec_bayes.simulation.replicate import replicate_tables


@known_keywords
class Fit:
    """A joint model with its data and parameter draws.

    It comes from `JointModel.fit`, `JointModel.given` or `load`.

    Every estimate is one tidy table: its keys, ``quantity``, and then ``mean``, ``median``,
    ``lower`` and ``upper``. The interval is equal-tailed and holds `prob` of the posterior. With
    ``draws=True`` a method returns its draws instead, as an `xarray.Dataset`.
    """

    def __init__(self, result: Result) -> None:
        self._result = result
        self._posterior = result.posterior

    @property
    def idata(self) -> xr.DataTree:
        """The draws for ArviZ: one variable for each part, indexed by term."""
        return self._result.idata

    @property
    def diagnostics(self) -> Diagnostics | None:
        """The worst value of each convergence check; None for a fit at stated values."""
        return self._result.diagnostics

    @property
    def converged(self) -> bool:
        """Whether R-hat, ESS, divergences and the quadrature error all passed their checks."""
        return not (self.diagnostics and self.diagnostics.problems)

    def parameters(self) -> dict[str, dict[str, float]]:
        """Give the posterior medians, in the form that `JointModel.given` takes."""
        medians = self._posterior.typical.tolist()
        return {
            group.part: {
                term: medians[k] for term, k in zip(group.terms, group.positions, strict=True)
            }
            for group in self._posterior.blueprint.layout.groups
        }

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Summarise every parameter, in the user's units.

        Returns
        -------
        pandas.DataFrame
            Indexed by ``(part, term)``, with ``mean``, ``sd``, ``lower``, ``upper``,
            ``p_positive``, ``ess_bulk``, ``ess_tail`` and ``r_hat``.
        """
        return tables.summary(self._posterior, self._mixing, prob)

    def rate_ratios(self, *, prob: float = 0.95, draws: bool = False) -> Estimates:
        r"""Give each event term's conditional rate ratio, :math:`\exp(\alpha\,\Delta / c)`.

        Returns
        -------
        pandas.DataFrame
            Keys ``part`` and ``term``. The quantity ``rate_ratio`` is for the link's ``per``, or
            one unit of a covariate; ``rate_ratio_per_sd`` is for one SD of the latent feature over
            the cohort's person-time. ``increment``, ``unit``, ``held_fixed`` and ``note`` say what
            is compared, in enough words to repeat it with `contrast`. Report the median: the mean
            of an exponential can be infinite.
        """
        return ratios.rate_ratios(self._posterior, prob, draws)

    def contrast(
        self,
        changes: Mapping[str, Any],
        *,
        at: Mapping[str, Any] | None = None,
        part: str | None = None,
        prob: float = 0.95,
        draws: bool = False,
    ) -> Estimates:
        r"""Give the ratio of the rates in two states at one time.

        .. math:: \exp\{\gamma'\Delta w + \alpha_v \Delta m + \alpha_s \Delta m' + \kappa'\Delta b\}

        Parameters
        ----------
        changes : dict
            Such as ``{"value(y)": 10, "arm": ("A", "B")}``. A number is an increase, in the
            marker's units whatever ``per`` is. A pair is (from, to). A term such as ``log(age)``
            may be named whole, if no other term reads its column.
        at : dict, optional
            The values of whatever the changed terms interact with.
        part : str, optional
            The event part. By default, the first.

        Warns
        -----
        IdentifiabilityWarning
            If no subject's trajectory can make the change while the other links stay fixed.
        """
        return ratios.contrast(self._posterior, changes, at or {}, part, prob, draws)

    def baseline(
        self, times: Any, *, part: str | None = None, prob: float = 0.95, draws: bool = False
    ) -> Estimates:
        r"""Give :math:`\lambda_0`: the rate where every term and the frailty are 0.

        Parameters
        ----------
        times : float or sequence of float
            Readings of the part's clock.
        part : str, optional
            The event part. By default, the recurrent ones if there are any.
        """
        return curves.baseline(self._posterior, read_times(times), part, prob, draws)

    def trajectory(
        self,
        times: Any,
        *,
        visits: pd.DataFrame | None = None,
        events: pd.DataFrame | None = None,
        landmark: float | pd.Series | None = None,
        ids: Any = None,
        part: str | None = None,
        prob: float = 0.95,
        draws: bool = False,
    ) -> Estimates:
        r"""Give each subject's latent ``value`` :math:`m_i(t)` and ``slope`` :math:`m_i'(t)`.

        Both are conditional on the subject's measurements and events. Where m is not in the data's
        units, ``response`` is the left-hand side's inverse at m, or the family's mean.

        Parameters
        ----------
        times : float or sequence of float
        visits, events, landmark, ids
            As in `forecast`. Without a landmark, all of each subject's data are used.
        part : str, optional
            The marker. By default, all of them.
        """
        posterior, who = self._subjects(visits, events, landmark, ids)
        return curves.trajectory(posterior, who, read_times(times), part, prob, draws)

    def intensity(
        self,
        times: Any,
        *,
        visits: pd.DataFrame | None = None,
        events: pd.DataFrame | None = None,
        landmark: float | pd.Series | None = None,
        ids: Any = None,
        part: str | None = None,
        prob: float = 0.95,
        draws: bool = False,
    ) -> Estimates:
        r"""Give each subject's event rate if at risk, averaged over everything unknown.

        ``averaged`` summarises :math:`\lambda_i(t)` over joint draws of the parameters, the random
        effects and the frailty. ``plug_in`` is :math:`\exp E \log\lambda_i(t)`, a single number
        that always falls short of the average.

        Parameters
        ----------
        times : float or sequence of float
        visits, events, landmark, ids
            As in `forecast`. Without a landmark, all of each subject's data are used.
        part : str, optional
            The event part. By default, the recurrent ones if there are any.
        """
        posterior, who = self._subjects(visits, events, landmark, ids)
        return curves.intensity(posterior, who, read_times(times), part, prob, draws)

    def random_effects(
        self,
        *,
        visits: pd.DataFrame | None = None,
        events: pd.DataFrame | None = None,
        landmark: float | pd.Series | None = None,
        ids: Any = None,
        prob: float = 0.95,
        draws: bool = False,
    ) -> Estimates:
        """Give each subject's random effects b, and the ``frailty`` u on the log scale.

        Parameters
        ----------
        visits, events, landmark, ids
            As in `forecast`. Without a landmark, all of each subject's data are used.
        """
        posterior, who = self._subjects(visits, events, landmark, ids)
        return curves.random_effects(posterior, who, prob, draws)

    def forecast(
        self,
        times: Any = None,
        *,
        horizon: Any = None,
        visits: pd.DataFrame | None = None,
        events: pd.DataFrame | None = None,
        landmark: float | pd.Series | None = None,
        ids: Any = None,
        prob: float = 0.95,
        draws: bool = False,
    ) -> Estimates:
        r"""Forecast each subject's events, given their history and survival to a landmark L.

        Over (L, t], with :math:`S = e^{-H}` and the expectation over parameters, b and u:

        .. math:: \text{count} = E \int S \lambda, \qquad
                  \text{any\_event} = E \int \lambda e^{-\Lambda - H}, \qquad
                  \text{survival} = E\,S

        Competing causes add each one's ``incidence``. Covariates freeze at L, and the subject stays
        at risk. Intervals are for the expected count; `count_distribution` has the realised one.

        Parameters
        ----------
        times, horizon : float or sequence of float
            Where the window ends: on the study's clock, or counted from the landmark. Give one.
        visits, events : pandas.DataFrame, optional
            New subjects, in tables like those fitted. A subject with no history is one row whose
            start equals its stop. By default, the fitted subjects.
        landmark : float or pandas.Series, optional
            One time, or a time for each id. Nothing later is read. By default, the later of each
            subject's last stop and last visit. Those who died by then, or had not entered, are left
            out with a warning, and counted in the result's ``attrs["left_out"]``.
        ids : optional
            One id or a list, to predict for those subjects alone.
        """
        posterior, who = self._subjects(visits, events, landmark, ids, to_forecast=True)
        ends = individual.forecast_times(who.cohort, times, horizon)
        return individual.forecast(posterior, who, ends, prob, draws)

    def count_distribution(
        self,
        times: Any = None,
        *,
        horizon: Any = None,
        visits: pd.DataFrame | None = None,
        events: pd.DataFrame | None = None,
        landmark: float | pd.Series | None = None,
        ids: Any = None,
        most: int = 10,
        part: str | None = None,
    ) -> pd.DataFrame:
        """Give the predictive distribution of the number of events that each subject will have.

        Parameters
        ----------
        times, horizon, visits, events, landmark, ids
            As in `forecast`.
        most : int
            The largest count to list.
        part : str, optional
            The recurrent part. By default, the first.

        Returns
        -------
        pandas.DataFrame
            For each ``id``, ``time`` and ``count``, the ``probability`` of exactly that many
            events, and of ``at_least`` that many.
        """
        posterior, who = self._subjects(visits, events, landmark, ids, to_forecast=True)
        ends = individual.forecast_times(who.cohort, times, horizon)
        return individual.count_distribution(posterior, who, ends, most, part)

    def population(
        self,
        times: Any,
        *,
        by: Any = None,
        set: Mapping[str, Any] | None = None,
        prob: float = 0.95,
        draws: bool = False,
    ) -> Estimates:
        r"""Give the population's course, standardised over the cohort's covariates at entry.

        Within each parameter draw, b and u are integrated out. ``value`` is :math:`E[S m] / E[S]`
        and ``rate`` is :math:`E[S \lambda] / E[S]`, both among survivors. ``count`` is
        :math:`E \int S \lambda`, per subject who starts, and ``survival`` is :math:`E[S]`.
        Everyone starts at the earliest entry, or at 0 if entry is truncated, and stays at risk.

        A transformed marker's ``response`` is the left-hand side's inverse at ``value``, and that
        of a family with mean :math:`\mu` is :math:`E[S \mu] / E[S]`.

        Parameters
        ----------
        times : float or sequence of float
        by : str, list of str or pandas.Series, optional
            Columns that group the subjects, or a Series of groups indexed by id.
        set : dict, optional
            Values to give everyone's covariates, in every part, such as ``{"arm": "B"}``.
        """
        groups = read_groups(self._posterior.cohort, self._result.others, by)
        return population.population(
            self._posterior, read_times(times), groups, set or {}, prob, draws
        )

    def effect(
        self,
        changes: Mapping[str, Any],
        times: Any,
        *,
        scale: Literal["ratio", "difference"] = "ratio",
        by: Any = None,
        prob: float = 0.95,
        draws: bool = False,
    ) -> Estimates:
        """Give a covariate's total effect on `population`'s quantities: direct and via the marker.

        Parameters
        ----------
        changes : dict
            (From, to) pairs, such as ``{"arm": ("A", "B")}``. Everyone is given each in turn.
        times : float or sequence of float
        scale : {"ratio", "difference"}
            Report a ratio's median. The ratio of counts at the start is 0 / 0, which is NaN.
            A marker with a ``response`` has a ratio of that alone. A mean logarithm never has one.
        by : str, list of str or pandas.Series, optional
            As in `population`.
        """
        groups = read_groups(self._posterior.cohort, self._result.others, by)
        return population.effect(
            self._posterior, changes, read_times(times), groups, scale, prob, draws
        )

    def log_likelihood(self, *, thin: int = 1) -> xr.DataArray:
        r"""Give each subject's log likelihood, with b and u integrated out and constants included.

        .. math:: \log \iint p(y_i \mid b)\, p(\text{events}_i \mid b, u)\, p(b)\, p(u)\, db\, du

        Unless thinned, it is also kept as the ``log_likelihood`` group of `idata`, for `arviz.loo`.

        Parameters
        ----------
        thin : int
            Use every `thin`-th draw.

        Returns
        -------
        xarray.DataArray
            Dimensions ``(chain, draw, id)``. The coordinate ``error`` estimates each subject's
            integration error: usually under 0.003 up to three random effects, and Monte Carlo error
            beyond.
        """
        require_count("thin", thin)
        if "log_likelihood" in self.idata and "subject" in self.idata["log_likelihood"]:
            return (
                self.idata["log_likelihood"]
                .to_dataset()["subject"]
                .isel(draw=slice(None, None, thin))
            )
        posterior = self._posterior
        theta = computable(posterior.blueprint, posterior.draws[:, ::thin])
        values, errors = marginal.log_likelihood(posterior, theta.reshape(-1, theta.shape[-1]))
        coords = {
            "chain": np.arange(len(theta)),
            "draw": np.arange(posterior.draws.shape[1])[::thin],
            "id": posterior.cohort.ids.to_numpy(),
            "error": ("id", errors),
        }
        result = xr.DataArray(
            values.reshape(*theta.shape[:2], -1), coords, ("chain", "draw", "id"), "subject"
        )
        if thin == 1:
            self.idata["log_likelihood"] = result.to_dataset()
        return result

    def log_prior(self) -> xr.Dataset:
        """Give each prior's log density at the draws, and keep it as `idata`'s ``log_prior`` group.

        With `log_likelihood`, this is what `arviz.psense_summary` needs.
        """
        if self._result.priors is None:
            raise FormulaError("This fit was not sampled from its priors, so it has none.")
        values = self._result.priors.log_densities(self._posterior.draws)
        densities = tree.labelled(self._posterior.blueprint.layout, values)
        self.idata["log_prior"] = densities
        return densities

    def residuals(
        self,
        kind: Literal["marker", "martingale", "martingale_over_time", "gaps"] | None = None,
        part: str | None = None,
    ) -> pd.DataFrame:
        r"""Give residuals at the posterior medians, with b and u given each subject's data.

        .. math:: r_{ij} = \frac{y_{ij} - E\,m_i(t_{ij})}{\sqrt{\sigma^2 - V m_i(t_{ij})}}, \qquad
                  M_i(t) = N_i(t) - E \int_0^t \lambda_i

        Parameters
        ----------
        kind : {"marker", "martingale", "martingale_over_time", "gaps"}, optional
            ``marker`` is r, of variance 1, with ``observed`` and ``fitted``. ``martingale`` is M
            for each ``id``, and ``martingale_over_time`` the cohort's total at each ``time``, both
            with ``observed`` and ``expected``. ``gaps`` integrates the intensity from one event to
            the next at one draw of b and u, so they are unit exponentials, the last ``censored``.
            By default, all four in one table with a ``kind`` column.
        part : str, optional
            By default, every part that has such residuals.
        """
        return residuals(self._posterior, kind, part)

    def check(self, by: Any = None, seed: int | None = 0) -> Findings:
        """Check the sampling, the fit of each part, the visits, the priors and identifiability.

        Parameters
        ----------
        by : str, list of str or pandas.Series, optional
            Groups whose counts to check, as in `population`. They need not be in the model.
        seed : int, optional

        Returns
        -------
        pandas.DataFrame
            One row a finding: ``check``, ``part``, a ``measure`` as ``seen`` and as ``expected``,
            ``p``, ``flag``, and the ``advice`` to follow if it is flagged. Where there is no ``p``,
            ``expected`` is a limit. Its ``plot()`` draws each statistic against its replicates.
        """
        groups = read_groups(self._posterior.cohort, self._result.others, by)
        return battery.check(self._result, groups, np.random.default_rng(read_seed(seed)))

    def methods(self) -> str:
        """Write the methods paragraph of a paper: model, priors, knots, sampler and versions."""
        return methods.paragraph(self._result)

    def simulate(self, *, seed: int | None = None) -> tuple[pd.DataFrame | None, pd.DataFrame]:
        """Simulate a replicate ``(visits, events)`` of the fitted study.

        It takes one parameter draw and fresh latent effects, and keeps each subject's covariates,
        entry, gaps, visit times and censoring. For someone who died, the censoring time is drawn
        from the reverse Kaplan-Meier curve beyond that death, and visits continue at the cohort's
        spacing.
        """
        return replicate_tables(self._posterior, np.random.default_rng(read_seed(seed)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to one netCDF file, which `load` reads.

        The file holds the ids and the columns that the model uses, so guard it as you do the data.
        """
        storage.save(self._result, path)

    def __repr__(self) -> str:
        return text.as_text("Joint model fit", text.fit_facts(self._result), self._headline)

    def _repr_html_(self) -> str:
        return text.as_html("Joint model fit", text.fit_facts(self._result), self._headline)

    def _subjects(
        self, visits: Any, events: Any, landmark: Any, ids: Any, *, to_forecast: bool = False
    ) -> tuple[Posterior, Subjects]:
        """Find who is asked about, and the posterior for them. A forecast always has a landmark."""
        posterior, who = find_subjects(self._posterior, visits, events, ids)
        if to_forecast or landmark is not None:
            who = at_landmark(self._posterior.blueprint.spec, who, landmark)
        return posterior, who

    @cached_property
    def _mixing(self) -> pd.DataFrame:
        return mixing(self._posterior.draws)

    @property
    def _headline(self) -> pd.DataFrame:
        """The summary without the many coefficients of a spline or piecewise baseline."""
        table, processes = self.summary(), self._posterior.blueprint.processes
        hidden = [
            k
            for p in processes
            if p.roughness is not None
            for s in p.strata
            for k in (*s.log_rate, p.roughness)
        ]
        hidden += [k for site in self._posterior.blueprint.sites for k in site.positions]
        table = table.drop(table.index[hidden])
        return table if self.diagnostics else table[["mean"]].rename(columns={"mean": "value"})


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a fit that `Fit.save` wrote. Nothing in the file is ever run as code.

    Raises
    ------
    DataError
        If the file is damaged or altered, or comes from a newer release.
    """
    return warn_unless_converged(Fit(storage.load(path)))


def warn_unless_converged(fit: Fit) -> Fit:
    """Pass a fit on, with a warning if it failed a check."""
    if fit.diagnostics and fit.diagnostics.problems:
        warn(
            f"The fit has not converged. {'. '.join(fit.diagnostics.problems)}.", ConvergenceWarning
        )
    return fit
