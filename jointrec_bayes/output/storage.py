"""One netCDF file for a whole fit: ArviZ's groups, tables as Parquet bytes, and one JSON record."""

import hashlib
import io
import json
import os
import shutil
import tempfile
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import xarray as xr

from jointrec_bayes.data.cohort import Cohort, Records, Rows, Visits
from jointrec_bayes.design.blueprint import draw_up
from jointrec_bayes.design.learning import Learnt
from jointrec_bayes.design.priors import PriorSet
from jointrec_bayes.errors import DataError
from jointrec_bayes.output.migration import migrated
from jointrec_bayes.output.result import Result
from jointrec_bayes.output.tree import draws_of
from jointrec_bayes.posterior.state import Posterior, StatedEffects
from jointrec_bayes.sampling.diagnostics import Diagnostics
from jointrec_bayes.spec.specification import Specification

FORMAT_VERSION = 3
_RECORD, _CHECKSUM, _TABLES = "jointrec_bayes", "jointrec_bayes_checksum", "jointrec_bayes_tables"
# HDF5 can loop for ever on a damaged file, so a checksum follows it, where it is read first.
_SEAL, _DIGEST_BYTES = b"jointrec_bayes sha256", 32
_MOST_COMPRESSION = 1000
_FROM_TEXT = {"UUID": UUID, "int": int}


def save(result: Result, path: str | os.PathLike[str]) -> None:
    """Write a fit. An existing file is replaced only once the new one is complete."""
    posterior, cohort = result.posterior, result.posterior.cohort
    frames = {
        "ids": _id_frame(cohort.ids),
        "visits": _frame(cohort.visits),
        "rows": _frame(cohort.rows),
    }
    if posterior.effects is not None:
        values = pd.DataFrame(posterior.effects.values, columns=posterior.blueprint.latent_names)
        frames["effects"] = values.set_index(posterior.effects.subject)
    tables = {name: np.frombuffer(frame.to_parquet(), np.uint8) for name, frame in frames.items()}
    record = {
        "format_version": FORMAT_VERSION,
        "specification": posterior.blueprint.spec.to_plain(),
        "learnt": posterior.blueprint.learnt.to_plain(),
        "notes": cohort.notes,
        "prior_only": posterior.prior_only,
        "priors": result.priors and result.priors.to_plain(),
        "diagnostics": result.diagnostics and asdict(result.diagnostics),
        "versions": result.versions,
    }
    # netCDF has no type for a database's ids, so other readers see those as text.
    is_plain = cohort.ids.dtype.kind in "iuf"
    tree = _with_ids(result.idata, cohort.ids if is_plain else cohort.ids.map(str))
    tree[_TABLES] = xr.Dataset({name: (f"{name}_byte", data) for name, data in tables.items()})
    tree.attrs = tree.attrs | {_RECORD: json.dumps(record)}
    target = Path(path).expanduser().resolve()
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder) / "fit.nc"
        tree.to_netcdf(draft, engine="h5netcdf")
        seal(draft)
        if target.exists():
            _copy_permissions(target, draft)
        draft.replace(target)


def _copy_permissions(old: Path, new: Path) -> None:
    """Let the new file be read by those who could read the old one, and by nobody else."""
    if (group := old.stat().st_gid) != new.stat().st_gid:
        shutil.chown(new, group=group)
    shutil.copystat(old, new)  # Unlike copymode, it copies an access list, but the time too.
    new.touch()


def seal(path: Path) -> None:
    """End a file with the checksum of its bytes. Readers of netCDF ignore what follows its end."""
    with path.open("r+b") as file:
        file.write(_SEAL + hashlib.file_digest(file, "sha256").digest())


def load(path: str | os.PathLike[str]) -> Result:
    """Read a fit, refusing a file that is damaged, altered, or from a newer release."""
    content = Path(path).expanduser().read_bytes()
    is_sealed = content.endswith(_SEAL, 0, -_DIGEST_BYTES)
    try:
        body = memoryview(content)[: -len(_SEAL) - _DIGEST_BYTES]
        _require_intact(not is_sealed or content.endswith(hashlib.sha256(body).digest()))
        # Building indexes reads the coordinates, so it waits for a second opening.
        options: dict[str, Any] = {"engine": "h5netcdf", "create_default_indexes": False}
        with xr.open_datatree(io.BytesIO(content), **options) as opened:
            record = json.loads(opened.attrs[_RECORD])
            if record["format_version"] > FORMAT_VERSION:
                raise DataError(
                    f"{path} was saved in format {record['format_version']} by a newer release; "
                    f"this one reads up to format {FORMAT_VERSION}. Upgrade jointrec_bayes."
                )
            _require_intact(is_sealed or record["format_version"] == 1)
            if opened.nbytes > _MOST_COMPRESSION * len(content):
                raise ValueError("it declares more values than it can hold")
        tree = xr.load_datatree(io.BytesIO(content), engine="h5netcdf")
        _require_intact(is_sealed or _checksum_of_format_1(tree) == tree.attrs[_CHECKSUM])
        return _rebuild(tree, record)
    except DataError:
        raise
    except Exception as error:  # HDF5, Parquet and JSON each fail in ways of their own.
        raise DataError(
            f"{path} is damaged, or is not a fit saved by jointrec_bayes ({error})."
        ) from error


def _require_intact(is_intact: bool) -> None:
    if not is_intact:
        raise ValueError("its contents do not match its checksum")


def _rebuild(tree: xr.DataTree, record: dict[str, Any]) -> Result:
    tables = tree[_TABLES].data_vars.items()
    frames = {name: pd.read_parquet(io.BytesIO(data.values.tobytes())) for name, data in tables}
    visits, rows = _records(Visits, frames["visits"]), _records(Rows, frames["rows"])
    if record["format_version"] < 3:
        record = migrated(record, visits, rows)
    spec, learnt = (
        Specification.from_plain(record["specification"]),
        Learnt.from_plain(record["learnt"]),
    )
    blueprint, ids = draw_up(spec, learnt), _ids(frames["ids"]).rename(spec.id)
    cohort = Cohort(ids, visits, rows, learnt.coding, tuple(record["notes"]))
    effects = None
    if "effects" in frames:
        effects = StatedEffects(
            frames["effects"].index.to_numpy(), frames["effects"].to_numpy(float)
        )
    idata = _with_ids(tree.drop_nodes(_TABLES), ids)
    idata.attrs = {
        key: value for key, value in tree.attrs.items() if key not in (_RECORD, _CHECKSUM)
    }
    return Result(
        Posterior(
            blueprint, cohort, draws_of(blueprint.layout, idata), effects, record["prior_only"]
        ),
        idata,
        record["priors"] and PriorSet.from_plain(record["priors"]),
        None if record["diagnostics"] is None else _diagnostics(record["diagnostics"]),
        record["versions"],
    )


def _diagnostics(plain: dict[str, Any]) -> Diagnostics:
    """Rebuild the diagnostics, and fail here if they cannot be put in words, as `load` will."""
    report = Diagnostics(**plain)
    _ = report.problems
    return report


def _checksum_of_format_1(tree: xr.DataTree) -> str:
    digest = hashlib.sha256(tree.attrs[_RECORD].encode())
    for _, labels in sorted(tree["posterior"].coords.items()):
        digest.update(json.dumps(labels.values.tolist()).encode())
    for node in sorted(tree.subtree, key=lambda each: each.path):
        for _, variable in sorted(node.data_vars.items()):
            if variable.dtype.kind in "biuf":
                digest.update(np.nan_to_num(variable.values.astype("<f8")).tobytes())
    return digest.hexdigest()


def _id_frame(ids: pd.Index) -> pd.DataFrame:
    """Tabulate the ids. Those that Parquet cannot hold are text, under the name of their type."""
    if (kind := type(ids[0]).__name__) in _FROM_TEXT and ids.dtype == object:
        return pd.DataFrame({kind: ids.map(str)})
    return pd.DataFrame({"id": ids.map(str) if ids.inferred_type == "mixed" else ids})


def _ids(frame: pd.DataFrame) -> pd.Index:
    kind, ids = next(frame.items())
    return pd.Index(ids if kind == "id" else [_FROM_TEXT[str(kind)](text) for text in ids])


def _with_ids(idata: xr.DataTree, ids: pd.Index) -> xr.DataTree:
    """Copy a tree, with these ids on the subjects' log likelihood if it is kept there."""
    tree = idata.copy()
    if "log_likelihood" in tree and "subject" in tree["log_likelihood"]:
        kept = tree["log_likelihood"].to_dataset()
        tree["log_likelihood"] = kept.assign_coords(id=ids.to_numpy())
    return tree


def _frame(records: Records) -> pd.DataFrame:
    """Flatten records to one table, with the columns of a dict named `field:key`."""
    columns: dict[str, np.ndarray] = {}
    for field in fields(records):
        held = getattr(records, field.name)
        is_dict = isinstance(held, dict)
        columns |= (
            {f"{field.name}:{k}": v for k, v in held.items()} if is_dict else {field.name: held}
        )
    return pd.DataFrame(columns)


def _records[R: Records](kind: type[R], frame: pd.DataFrame) -> R:
    held: dict[str, Any] = {field.name: {} for field in fields(kind)}
    for name, column in frame.items():
        field, is_keyed, key = str(name).partition(":")
        values = column.to_numpy(copy=True)
        held[field] = held[field] | {key: values} if is_keyed else values
    return kind(**held)
