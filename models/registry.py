"""A simulated heart-failure registry, as the three dated tables that a hospital would export."""

import numpy as np
import pandas as pd

import jointrec_bayes as jr

EXPORTED = pd.Timestamp("2024-12-31")
LIMIT = 100
MARKER = "log(bnp) ~ time + (1 + time | id)"
TERMS = "age + value(log(bnp))"
TRUTH = {
    "log(bnp)": {
        "Intercept": 6.0,
        "time": 0.1,
        "sigma": 0.4,
        "sd(Intercept)": 0.9,
        "sd(time)": 0.25,
        "corr(Intercept, time)": 0.0,
    },
    "recurrent": {"age": 0.01, "value(log(bnp))": 0.6, "frailty_sd": 0.6, "log_rate": -4.8},
    "terminal": {"age": 0.04, "value(log(bnp))": 0.7, "frailty_loading": 0.8, "log_rate": -9.8},
}


def exports(size: int = 1200, seed: int = 1) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Simulate `(patients, stays, labs)`, with transfers, double entries and results of "<100"."""
    rng = np.random.default_rng(seed)
    followed = pd.Series(rng.integers(730, 1460, size))
    enrolled = EXPORTED - pd.to_timedelta(followed, unit="D")
    people = pd.DataFrame({"age": rng.normal(70, 9, size).round()})
    model = jr.JointModel(
        MARKER,
        jr.Recurrent(f"Surv(start, stop, event) ~ {TERMS}", baseline="constant"),
        jr.Terminal(f"Surv(start, stop, dead) ~ {TERMS}", baseline="constant"),
    )
    visits, events = model.simulate(
        TRUTH, people, visit_times=np.arange(0, 4, 0.5), follow_up=followed / 365.25, seed=seed
    )

    def dated(ids: pd.Series, years: pd.Series) -> pd.Series:
        return ids.map(enrolled) + pd.to_timedelta(np.ceil(years * 365.25), unit="D")

    deaths = events[events.dead == 1]
    died = dated(deaths.id, deaths.stop).set_axis(deaths.id)
    patients = people.assign(enrolled=enrolled, died=died, last_contact=EXPORTED)

    admissions = events[events.event == 1]
    stays = pd.DataFrame({"id": admissions.id, "admitted": dated(admissions.id, admissions.stop)})
    stays["discharged"] = stays.admitted + pd.to_timedelta(rng.poisson(4, len(stays)), unit="D")
    moved = stays.sample(frac=0.1, random_state=rng)
    moved = moved.assign(
        admitted=moved.discharged, discharged=moved.discharged + pd.Timedelta(days=3)
    )
    stays = pd.concat([stays, moved, stays.sample(frac=0.02, random_state=rng)], ignore_index=True)
    death = stays.id.map(patients.died)
    stays["discharged"] = stays.discharged.mask(stays.discharged > death, death)
    stays["discharged"] = stays.discharged.mask(stays.discharged > EXPORTED)
    open_since = stays.admitted.where(stays.discharged.isna()).groupby(stays.id).transform("min")
    stays = stays[(stays.admitted <= death.fillna(EXPORTED)) & ~(stays.admitted > open_since)]

    result = visits.bnp.round().astype(int).astype(str).mask(visits.bnp < LIMIT, f"<{LIMIT}")
    labs = pd.DataFrame({"id": visits.id, "sampled": dated(visits.id, visits.time), "bnp": result})
    return (
        patients.rename_axis("id").reset_index(),
        stays.sort_values(["id", "admitted"], ignore_index=True),
        labs,
    )
