"""A Griffe extension that turns the docstrings' reStructuredText equations into MathML.

Browsers draw MathML themselves, so the manual loads no script for its equations.
"""

import re
from typing import Any

import griffe
from latex2mathml.converter import convert

# A directive runs on over the lines that are indented more deeply than itself.
DISPLAYED = re.compile(r"^( *)\.\. math::(.*(?:\n+\1 +\S.*)*)", re.MULTILINE)
INLINE = re.compile(r":math:`([^`]+)`")


class DocstringMath(griffe.Extension):
    """Rewrite each docstring before it is parsed."""

    def on_instance(self, *, obj: griffe.Object, **kwargs: Any) -> None:
        """Replace the equations of one object."""
        if obj.docstring:
            text = DISPLAYED.sub(_displayed, obj.docstring.value)
            obj.docstring.value = INLINE.sub(_inline, text)


def _displayed(match: re.Match[str]) -> str:
    indent, latex = match.groups()
    # The converter keeps an equation on one line, which a narrow page would cut off.
    lines = re.split(r"\\\\|\\qquad", latex.replace("&", "").replace(r"\_", "_"))
    return "\n\n".join(indent + convert(line, display="block") for line in lines if line.strip())


def _inline(match: re.Match[str]) -> str:
    # Markdown takes a line that starts with <math> for a block of its own.
    return f"<span>{convert(match[1])}</span>"
