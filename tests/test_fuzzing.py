"""Nothing but the package's own errors comes of wild formulas and damaged files."""

import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(("kind", "cases"), [("formulas", 600), ("bytes", 400), ("contents", 80)])
def test_only_clear_errors_come_out_within_the_caps(kind, cases):
    script = Path(__file__).with_name("fuzzing.py")
    done = subprocess.run(
        [sys.executable, script, kind, str(cases), "0"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout[-500:]
    assert int(re.findall(r"(\d+) of \d+ refused", done.stdout)[-1]) > cases / 4
