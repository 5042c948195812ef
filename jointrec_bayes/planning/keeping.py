"""Keep each finished fit in a file named for all that decided it, so that none goes stale."""

import hashlib
import json
import os
from dataclasses import asdict
from functools import cache
from pathlib import Path

from jointrec_bayes.model import JointModel
from jointrec_bayes.output.result import installed_versions
from jointrec_bayes.planning.analysing import Job, Outcome


def file_of(job: Job, folder: Path | None) -> Path | None:
    """Name a job's file. A function's result has none: it may have changed without a trace."""
    if folder is None or not isinstance(job.analysis, JointModel):
        return None
    trial = job.trial
    tables = [
        (table.to_csv(), [repr(kind) for kind in table.dtypes])
        for table in (trial.visits, trial.events)
        if table is not None
    ]
    models = [job.generator.to_plain(), job.analysis._spec.to_plain()]
    inputs = [tables, models, trial.truth, trial.seed, job.options, job.prob, _code()]
    digest = hashlib.sha256(json.dumps(inputs, sort_keys=True, default=float).encode())
    return folder / f"{digest.hexdigest()[:32]}.json"


@cache
def _code() -> tuple[dict[str, str], str]:
    """Describe the code that fits. A checkout changes without a new version."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return installed_versions(), hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()


def recall(path: Path | None) -> Outcome | None:
    """Read a kept outcome. One that is absent or damaged is made again."""
    try:
        return Outcome(**json.loads(path.read_bytes())) if path else None
    except (FileNotFoundError, ValueError, TypeError):
        return None


def keep(outcome: Outcome, path: Path | None) -> None:
    """Write an outcome, unless it is a failure, whose cause may have passed by the next run."""
    if path and not outcome.error:
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(asdict(outcome)))
        draft.replace(path)
