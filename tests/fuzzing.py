"""Throw formulas or saved files at the package, under a cap on memory and on time.

    python tests/fuzzing.py formulas|bytes|contents CASES SEED

Anything but one of the package's own errors ends the process with a failure.
"""

import faulthandler
import json
import random
import resource
import sys
import tempfile
import warnings
from pathlib import Path

import h5py
import numpy as np
from small_study import joint, study

import jointrec_bayes as jr
from jointrec_bayes.output import storage

GIGABYTES, SECONDS = 4, 20
SAVED = Path(__file__).parent / "saved" / f"format_{storage.FORMAT_VERSION}.nc"
VISITS, EVENTS = study()

NAMES = ["time", "time", "age", "arm", "site", "y", "id", "event", "stop", "absent", "`a b`", "."]
CONSTANTS = ["0", "1", "2", "3", "-1", "0.5", "30", "1e308", "1e-320", "1e999", "'A'", "''", "TRUE"]
FUNCTIONS = ["", "I", "log", "sqrt", "exp", "C", "ns", "bs", "poly", "hinge", "offset", "c"]
FUNCTIONS += ["value", "slope", "area", "average", "shared", "prior_events", "Surv", "eval"]
KEYWORDS = ["df", "knots", "degree", "boundary_knots", "raw", "ref", "per", "lag", "window", "cap"]
SYMBOLS = ["+", "+", "+", "-", "*", ":", "/", "^", "|", "||", "==", ">", "&", "%in%", "~"]
SOUND = ["value(y)", "slope(y)", "area(y, window=1)", "ns(time, 2)", "poly(age, 2)", "C(site)"]
SOUND += ["(1 | id)", "(1 | site)", "(1 + time | id)", "ns(value(y), 2)", "bs(age, knots=c(50))"]
ODD_VALUES = [None, True, -1, 0, 10**12, 1e308, float("nan"), "", "x", "y ~ x", [], [[1]], {}]


def expression(rng, depth):
    match rng.choice(["leaf", "call", "infix", "infix", "again"] if depth else ["leaf"]):
        case "leaf":
            return rng.choice(rng.choice([NAMES, NAMES, SOUND, SOUND, CONSTANTS]))
        case "call":
            named = [
                f"{k}={rng.choice(CONSTANTS)}" for k in rng.sample(KEYWORDS, rng.choice([0, 0, 1]))
            ]
            extra = rng.sample(CONSTANTS, rng.choice([0, 0, 1, 2]))
            first = rng.choice(["y", "time", expression(rng, depth - 1)])
            return f"{rng.choice(FUNCTIONS)}({', '.join([first, *extra, *named])})"
        case "infix":
            return rng.choice(SYMBOLS).join(f" {expression(rng, depth - 1)} " for _ in range(2))
    wrap, times = (
        rng.choice(["({})", "I({})", "-{}", "{}^2", "{}*age", "({}+arm)^8"]),
        rng.choice([2, 9, 99]),
    )
    text = expression(rng, depth - 1)
    for _ in range(times):
        text = wrap.format(text)
    return text


def formula_case(rng, folder):
    text = expression(rng, rng.randrange(4))
    if rng.random() < 0.2:
        cut = rng.randrange(len(text))
        text = (
            text[:cut]
            + rng.choice(["", "(", "`", '"', "\0", "\\", "é", "\ud800"])
            + text[cut + 1 :]
        )
    print(ascii(text[:300]), flush=True)
    builders = [
        lambda: joint(text),
        lambda: joint(f"arm + {text}"),
        lambda: joint("1", f"y ~ {text}"),
        lambda: joint("value(y)", f"y ~ time + ({text} | id)"),
        lambda: joint("1", f"{text} ~ time"),
        lambda: joint(terminal=f"Surv(start, stop, {text}) ~ 1"),
    ]
    rng.choice(builders)().prior_table(VISITS, EVENTS)


def bytes_case(rng, folder):
    """Cut the file short, or overwrite some of it. Only the same bytes may still load."""
    content = bytearray(SAVED.read_bytes())
    place, length = rng.randrange(len(content)), rng.choice([0, 1, 1, 1, 8, 512])
    if length:
        content[place : place + length] = rng.choice(
            [bytes(length), b"\xff" * length, rng.randbytes(length)]
        )
    else:
        del content[place:]
    print(place, length, flush=True)
    (folder / "fit.nc").write_bytes(content)
    jr.load(folder / "fit.nc")
    assert content == SAVED.read_bytes()


def altered(rng, held):
    """Replace or drop one value, somewhere in nested dicts and lists."""
    if not (isinstance(held, dict | list) and held) or rng.random() < 0.1:
        return rng.choice(ODD_VALUES)
    key = rng.choice(list(held) if isinstance(held, dict) else range(len(held)))
    print(key, end=" ")
    if rng.random() < 0.1:
        del held[key]
    else:
        held[key] = altered(rng, held[key])
    return held


def contents_case(rng, folder):
    """Edit a part of the file, and forge the checksum so that the rest of `load` is reached."""
    path = folder / "fit.nc"
    path.write_bytes(SAVED.read_bytes())
    with h5py.File(path, "r+") as file:
        names = []
        file.visit(names.append)
        name, edit = (
            rng.choice(names),
            rng.choice(["drop", "rename", "fill", "huge", *["record"] * 4]),
        )
        print(edit, name, end=" ")
        if edit == "record":
            record = altered(rng, json.loads(file.attrs[storage._RECORD]))
            file.attrs[storage._RECORD] = json.dumps(record)
        elif edit == "drop":
            del file[name]
        elif edit == "rename":
            file.move(name, f"{name}_moved")
        elif edit == "fill" and getattr(file[name], "dtype", np.dtype("O")).kind in "iuf":
            file[name][..., -1] = rng.choice([0, 7, 100])
        elif edit == "huge":
            file.create_dataset("vast", (10**10,), "f8", chunks=(1000,)).make_scale("vast")
    print(flush=True)
    storage.seal(path)
    jr.load(path)


CASES = {"formulas": formula_case, "bytes": bytes_case, "contents": contents_case}

if __name__ == "__main__":
    kind, count, seed = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    resource.setrlimit(resource.RLIMIT_DATA, (GIGABYTES << 30,) * 2)
    warnings.simplefilter("error")
    for category in (jr.DataWarning, jr.ConvergenceWarning, DeprecationWarning):
        warnings.simplefilter("ignore", category)
    refused = 0
    with tempfile.TemporaryDirectory() as folder:
        for case in range(count):
            # A signal handler would never run during an endless loop in C.
            faulthandler.dump_traceback_later(SECONDS, exit=True)
            try:
                CASES[kind](random.Random(f"{seed} {case}"), Path(folder))
            except (jr.FormulaError, jr.DataError) as error:
                if isinstance(error.__cause__, MemoryError):
                    raise
                refused += 1
    print(f"{refused} of {count} refused")
