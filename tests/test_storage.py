import json
import os
from datetime import date
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from small_study import joint, some_parameters, stated_fit, study

import jointrec_bayes as jr
from jointrec_bayes.output import storage

VISITS, EVENTS = study(6)


@pytest.fixture(scope="module")
def fit():
    return stated_fit(joint(), VISITS, EVENTS)


@pytest.fixture
def path(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def assert_round_trip(fit, folder):
    fit.save(folder / "copy.nc")
    loaded = jr.load(str(folder / "copy.nc"))
    assert repr(loaded) == repr(fit)
    assert loaded.parameters() == fit.parameters()
    pd.testing.assert_frame_equal(loaded.intensity(1.0), fit.intensity(1.0))
    xr.testing.assert_equal(loaded.log_likelihood(), fit.log_likelihood())


def test_every_option_survives(tmp_path):
    model = jr.JointModel(
        jr.Marker("log(y) ~ ns(time, 2) + poly(age, 2) + (time || id)", unit="µg", worse="low"),
        [
            jr.Recurrent(
                "Surv(start, stop, event) ~ C(arm, ref='B') + slope(log(y), per=2)",
                knots=np.array([0.5, 1]),
                boundary_knots=(0, 6),
                frailty="gamma",
                clock="gap",
                at_risk="well",
            ),
            jr.Recurrent(
                "Surv(start, stop, event) ~ prior_events(cap=2)",
                baseline="piecewise",
                knots=np.int64(1),
                frailty=None,
                name="flare",
            ),
        ],
        jr.Terminal("Surv(start, stop, dead) ~ 1", baseline="weibull", strata="arm"),
        time_unit="years",
        entry="truncated",
        priors={"flare": {"log_rate_sd": jr.Prior("TruncatedNormal", lower=0.1)}},
    )
    visits = VISITS.assign(y=VISITS.y.where(VISITS.index != 2))
    assert_round_trip(stated_fit(model, visits, EVENTS.assign(well=True)), tmp_path)


@pytest.mark.parametrize(
    "rename",
    [
        "{:03d}é".format,
        float,
        lambda k: 2**63 + k,
        lambda k: 10**30 + k,
        lambda k: pd.Timestamp(2020, 1, k),
        lambda k: pd.Timestamp(2020, 1, k, tz="UTC"),
        lambda k: date(2020, 1, k),
        Decimal,
        lambda k: UUID(int=k),
        lambda k: bytes([255, 0, k]),
    ],
    ids=["text", "float", "huge", "vast", "time", "zoned", "date", "decimal", "uuid", "binary"],
)
def test_ids_survive_with_a_kept_log_likelihood(rename, tmp_path):
    fit = stated_fit(joint("arm", None), None, EVENTS.assign(id=EVENTS.id.map(rename)))
    fit.log_likelihood()
    assert_round_trip(fit, tmp_path)


@pytest.mark.parametrize("name", ["mg/dl", "a: b.c ", "draw", "recurrent_term", "β"])
def test_odd_names_survive(name, tmp_path):
    model = joint(f"value(`{name}`)", f"`{name}` ~ time + (1 | id)")
    assert_round_trip(stated_fit(model, VISITS.rename(columns={"y": name}), EVENTS), tmp_path)


def test_stated_effects_survive(tmp_path):
    model = joint(frailty="lognormal")
    effects = pd.DataFrame({"id": [*range(6, 0, -1), 2], "Intercept": np.arange(7), "time": 0.1})
    parameters = some_parameters(model, VISITS, EVENTS)
    fit = model.given(VISITS, EVENTS, parameters, effects.assign(frailty=-0.2))
    assert_round_trip(fit, tmp_path)


def test_a_failed_save_leaves_the_old_file_whole(fit, path, monkeypatch):
    def run_out_of_space(tree, target, **options):
        Path(target).write_bytes(b"half a file")
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(xr.DataTree, "to_netcdf", run_out_of_space)
    with pytest.raises(OSError, match="No space"):
        fit.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_saving_over_a_file_keeps_its_permissions(fit, path, mode):
    path.chmod(mode)
    os.utime(path, (0, 0))
    fit.save(path)
    assert path.stat().st_mode & 0o777 == mode
    assert path.stat().st_mtime > 0


def test_a_loaded_fit_saves_over_its_own_file(fit, path):
    jr.load(path).save(path)
    assert jr.load(path).parameters() == fit.parameters()


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:-1], lambda b: b"id,time\n1,2\n"],
    ids=["empty", "half", "last byte", "csv"],
)
def test_a_damaged_file_is_refused(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(jr.DataError, match=r"fit\.nc is damaged"):
        jr.load(path)


def test_a_foreign_file_is_refused(fit, path):
    fit.idata.to_netcdf(path, engine="h5netcdf")
    with pytest.raises(jr.DataError, match="not a fit saved by"):
        jr.load(path)


@pytest.mark.parametrize("name", ["posterior/y", "posterior/y_term", "jointrec_bayes_tables/rows"])
def test_an_altered_file_is_refused(path, name):
    with h5py.File(path, "r+") as file:
        file[name][...] = file[name][...][..., ::-1]
    with pytest.raises(jr.DataError, match="checksum"):
        jr.load(path)


def test_other_readers_open_a_saved_fit(fit, path):
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        assert tree["posterior"].to_dataset().equals(fit.idata["posterior"].to_dataset())


def test_an_altered_file_of_format_1_is_refused(path):
    path.write_bytes((Path(__file__).parent / "saved" / "format_1.nc").read_bytes())
    with h5py.File(path, "r+") as file:
        file["posterior/recurrent"][0, 0, 0] += 1
    with pytest.raises(jr.DataError, match="checksum"):
        jr.load(path)


def test_diagnostics_that_are_not_numbers_are_refused(path):
    with h5py.File(path, "r+") as file:
        record = json.loads(file.attrs["jointrec_bayes"])
        names = ["r_hat", "ess", "least_mixed", "slowest", "divergences"]
        file.attrs["jointrec_bayes"] = json.dumps(
            record | {"diagnostics": dict.fromkeys(names, "")}
        )
    storage.seal(path)
    with pytest.raises(jr.DataError, match="damaged"):
        jr.load(path)


def test_a_newer_file_asks_for_an_upgrade(path):
    with h5py.File(path, "r+") as file:
        file.attrs["jointrec_bayes"] = json.dumps({"format_version": 99})
    storage.seal(path)
    with pytest.raises(jr.DataError, match=r"newer release.*Upgrade"):
        jr.load(path)
