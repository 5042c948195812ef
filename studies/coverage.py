"""Bias and coverage at fixed true values: the default joint model, and three shortcuts."""

from collections.abc import Callable

import numpy as np
import pandas as pd

import jointrec_bayes as jr
from jointrec_bayes.example import TRUTH
from models import plug_in, value_and_slope

SUBJECTS = 200


def shortcut(stand_in: Callable[[pd.DataFrame], pd.DataFrame]) -> Callable[..., pd.DataFrame]:
    """Make an analysis that puts stand-ins for the value and slope in a Poisson regression."""

    def analyse(visits: pd.DataFrame, events: pd.DataFrame) -> pd.DataFrame:
        return pd.concat({"recurrent": plug_in.poisson(stand_in(plug_in.periods(visits, events)))})

    return analyse


ANALYSES = {
    "joint model": value_and_slope.model,
    "two-stage": shortcut(plug_in.mixed_model_line),
    "raw slopes": shortcut(plug_in.own_line),
    "last observed": shortcut(plug_in.last_observed),
}


def run(**options: object) -> jr.Study:
    """Simulate three years of the example trial, and analyse it in each way."""
    return jr.study(
        plug_in.generator,
        TRUTH,
        lambda rng: plug_in.people(SUBJECTS, rng),
        visit_times=np.arange(0, 3, plug_in.STEP),
        follow_up=3,
        **{"analyses": ANALYSES} | options,
    )
