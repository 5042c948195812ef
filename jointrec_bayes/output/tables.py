"""The parameter summary and the table of priors."""

import numpy as np
import pandas as pd

from jointrec_bayes.design.layout import Layout
from jointrec_bayes.design.priors import PriorSet
from jointrec_bayes.posterior.estimates import tails
from jointrec_bayes.posterior.state import Posterior
from jointrec_bayes.spec.prior import Prior


def parameter_index(layout: Layout) -> pd.MultiIndex:
    """Index parameters by (part, term), in the model's order."""
    pairs = [(parameter.part, parameter.term) for parameter in layout.parameters]
    return pd.MultiIndex.from_tuples(pairs, names=["part", "term"])


def summary(posterior: Posterior, mixing: pd.DataFrame, prob: float) -> pd.DataFrame:
    """Describe each parameter's draws, beside how well they mixed."""
    draws = posterior.flat
    lower, upper = np.quantile(draws, tails(prob)[1:], axis=0)
    table = pd.DataFrame(
        {
            "mean": draws.mean(axis=0),
            "sd": draws.std(axis=0, ddof=min(1, len(draws) - 1)),
            "lower": lower,
            "upper": upper,
            "p_positive": (draws > 0).mean(axis=0),
        }
    )
    return table.join(mixing).set_axis(parameter_index(posterior.blueprint.layout))


def prior_table(layout: Layout, priors: PriorSet) -> pd.DataFrame:
    """Give each prior, its central 95 % range, what it applies to, and who chose it."""
    rows = []
    peers = {
        k: 1 + sum(row in pair[:2] for pair in layout.correlations)
        for row, _, k in layout.correlations
    }
    for k, (slot, (least, most)) in enumerate(zip(priors.slots, priors.bounds, strict=True)):
        if slot.prior is None:
            scale = layout.parameters[slot.shrunk_by or 0].term
            text, lower, upper = f"Normal(mu=0, sigma={scale})", np.nan, np.nan
        elif peers.get(k, 0) > 2 and not slot.stated:
            # Uniform over the valid matrices, each correlation is a stretched Beta.
            margin = Prior("Beta", alpha=peers[k] / 2, beta=peers[k] / 2).uncut()
            text, (lower, upper) = "LKJ(eta=1)", 2 * margin.ppf([0.025, 0.975]) - 1
        else:
            distribution, text = slot.prior.uncut(), repr(slot.prior)
            if (least, most) != slot.prior.support:
                text += f" cut to ({least:g}, {most:g})"
            # Far in the upper tail the distribution function rounds to 1.
            is_high = least > distribution.median()
            share = distribution.sf if is_high else distribution.cdf
            quantile = distribution.isf if is_high else distribution.ppf
            lower, upper = quantile(np.interp([0.025, 0.975], [0, 1], share([least, most])))
        rows.append((text, lower, upper, slot.applies_to, "stated" if slot.stated else "default"))
    return pd.DataFrame(
        rows, parameter_index(layout), ["prior", "lower", "upper", "applies_to", "source"]
    )
