"""Imports run one way, in the order that the manual gives."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_each_layer_imports_only_from_those_above_it():
    table = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").split("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    row = {name: k for k, cell in enumerate(cells) for name in re.findall(r"`(\w+)`", cell)}
    backwards = []
    for path in (ROOT / "jointrec_bayes").rglob("[a-z]*.py"):
        layer = path.relative_to(ROOT).parts[1].removesuffix(".py")
        used = re.findall(
            r"from jointrec_bayes(?:\.| import )(\w+)", path.read_text(encoding="utf-8")
        )
        backwards += [
            (path.name, name) for name in used if name != layer and row[name] >= row[layer]
        ]
    assert backwards == []
