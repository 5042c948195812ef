"""A target's log density and gradient as machine code, compiled once for each structure.

The code is kept on disk, so that a model seen before needs neither PyMC nor a compiler.
"""

import hashlib
import os
import sys
from ctypes import POINTER, c_double
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
import platformdirs
from numba.core.ccallback import CFunc
from numba.core.errors import TypingError

from jointrec_bayes.likelihood.shards import shards
from jointrec_bayes.likelihood.target import Target

_DOUBLES = numba.types.CPointer(numba.float64)
# nutpie's callback: (dimensions, position, gradient, log density, data) -> status. Its own wrapper
# would compile three more functions in every process, and keep every subject's scores.
_SIGNATURE = numba.int64(numba.uint64, _DOUBLES, _DOUBLES, _DOUBLES, numba.types.voidptr)
_CALLBACK = """
import numpy as np
from numba import carray
from nutpie.compile_pymc import address_as_void_pointer as pointer

def callback(size, position_at, gradient_at, log_density, data):
    position, gradient = carray(position_at, (size,)), carray(gradient_at, (size,))
    shards, subjects = carray(data, (2,), np.int64)
    tables = carray(data, (shards + 1, {count} + 1, 3), np.int64)
    log_density[0], are_finite = 0.0, True
    for k in range({population}):
        gradient[k] = 0.0
    for shard in range(1, shards + 1):
        table = tables[shard]
        {views}
        first, length = table[-1, 0], table[-1, 1]
        own = np.empty({population} + {latent} * length)
        for k in range({population}):
            own[k] = position[k]
        for effect in range({latent}):
            source = position[{population} + effect * subjects + first :]
            scores = own[{population} + effect * length :]
            for k in range(length):
                scores[k] = source[k]
        arguments = (own, {arrays})
        try:
            value, slopes = graph(*arguments)
        except Exception:
            return 1
        log_density[0] += value[()]
        for k in range({population}):
            gradient[k] += slopes[k]
        for effect in range({latent}):
            found = slopes[{population} + effect * length :]
            stored = gradient[{population} + effect * subjects + first :]
            for k in range(length):
                stored[k] = found[k]
    for k in range(size):
        are_finite &= np.isfinite(gradient[k])
    return 0 if are_finite and np.isfinite(log_density[0]) else 3
"""
_SHAPES = {1: "(table[{0}, 1],)", 2: "(table[{0}, 1], table[{0}, 2])"}
# A test for division by zero would keep the loops over subjects off the vector units.
_OPTIONS: dict[str, Any] = {"cache": True, "error_model": "numpy"}
_LOADED: dict[str, CFunc] = {}


@dataclass(frozen=True)
class Density:
    """A compiled density bound to arrays.

    `table` starts with the numbers of shards and subjects. Each later page is a shard: a row with
    each array's address and shape, and then its first subject and its number of subjects.
    """

    target: Target
    callback: CFunc
    arrays: list[np.ndarray]
    table: np.ndarray

    def __call__(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the log density and its gradient; minus infinity where either is not finite."""
        position, value, gradient = position.copy(), np.empty(1), np.zeros(self.target.size)
        pointers = [each.ctypes.data_as(POINTER(c_double)) for each in (position, gradient, value)]
        failed = self.callback.ctypes(len(position), *pointers, self.table.ctypes.data)
        return -np.inf if failed else float(value[0]), gradient


def bind(target: Target) -> Density:
    """Give a target's density, compiling only if its structure is new."""
    pieces = shards(target)
    (structure, *_), held = zip(*(piece.flatten() for piece in pieces), strict=True)
    if structure not in _LOADED:
        _LOADED[structure] = _load_or_compile(target, _callback_module(target))
    table, first = np.zeros((len(pieces) + 1, len(held[0]) + 1, 3), dtype=np.int64), 0
    for rows, piece, arrays in zip(table[1:], pieces, held, strict=True):
        rows[:-1] = [(a.ctypes.data, a.shape[0], a.shape[-1]) for a in arrays]
        rows[-1, :2] = first, piece.subjects
        first += piece.subjects
    table[0, 0, :2] = len(pieces), target.subjects
    return Density(target, _LOADED[structure], [a for arrays in held for a in arrays], table)


def _load_or_compile(target: Target, module: ModuleType) -> CFunc:
    try:
        return numba.cfunc(_SIGNATURE, **_OPTIONS)(module.callback)
    except TypingError:  # Numba has no code for it on disk, and `graph` is not yet defined.
        from jointrec_bayes.graph.compiling import density_function

    with density_function(
        target, _folder("operations", ["graph/elementary.py", "graph/compiling.py"])
    ) as graph:
        vars(module)["graph"] = graph
        return numba.cfunc(_SIGNATURE, **_OPTIONS)(module.callback)


def _callback_module(target: Target) -> ModuleType:
    """Write the callback to a file named for the structure, beside which Numba keeps its code."""
    structure, arrays = target.flatten()
    name = f"density_{hashlib.sha256(structure.encode()).hexdigest()[:32]}"
    path = (
        _folder(
            "densities",
            [
                "graph/*.py",
                "likelihood/*.py",
                "ops.py",
                "design/families.py",
                "sampling/density.py",
            ],
        )
        / f"{name}.py"
    )
    if not path.exists():
        views = [
            f"a{k} = carray(pointer(table[{k}, 0]), {_SHAPES[a.ndim].format(k)}, np.{a.dtype.name})"
            for k, a in enumerate(arrays)
        ]
        listing = ", ".join(f"a{k}" for k in range(len(arrays)))
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(
            _CALLBACK.format(
                count=len(arrays),
                views="; ".join(views),
                arrays=listing,
                population=len(target.coordinates.layout),
                latent=target.latent,
            )
        )
        draft.replace(path)
    spec = spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _folder(kind: str, sources: list[str]) -> Path:
    """Make the cache folder that belongs to these source files and library releases."""
    root = os.environ.get("JOINTREC_CACHE") or platformdirs.user_cache_dir("jointrec_bayes")
    folder = Path(root) / f"{kind}-{_fingerprint(*sources)}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@cache
def _fingerprint(*patterns: str) -> str:
    releases = [version(package) for package in ("pymc", "pytensor", "numba", "numpy", "scipy")]
    files = sorted(path for each in patterns for path in Path(__file__).parents[1].glob(each))
    return hashlib.sha256(
        b"".join([repr(releases).encode(), *map(Path.read_bytes, files)])
    ).hexdigest()[:16]
