"""The errors and warnings that users meet."""

import inspect
import os
import secrets
import warnings
from collections.abc import Callable, Iterable
from functools import wraps
from numbers import Integral
from pathlib import Path


class FormulaError(ValueError):
    """A formula, an option or a parameter name that cannot be used as written."""


class KeywordError(FormulaError, TypeError):
    """A keyword that a call does not take."""


class DataError(ValueError):
    """A table, a requested time or a saved file that cannot be used as it is."""


class DataWarning(UserWarning):
    """Something in the data was left out, or a result reaches beyond the data."""


class ConvergenceWarning(UserWarning):
    """The sampler or an integral did not reach the accuracy that results need."""


class IdentifiabilityWarning(UserWarning):
    """The data cannot separate some terms, so their estimates lean on the priors."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's own line, however deep in the package the cause was found."""
    warnings.warn(message, category, skip_file_prefixes=(f"{Path(__file__).parent}{os.sep}",))


def listed(items: Iterable[object], most: int = 5) -> str:
    """Name the first few items, and count the others."""
    texts = [repr(str(item)) if isinstance(item, str) else str(item) for item in items]
    shown = ", ".join(text if len(text) <= 80 else f"{text[:77]}..." for text in texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most} more"


def counted(number: int, noun: str) -> str:
    """Write "1 row" or "1,200 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def require_choice(option: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a value that is not one of an option's choices."""
    allowed = list(choices)
    if not any(isinstance(value, type(choice)) and value == choice for choice in allowed):
        raise FormulaError(f"{option}={value!r} is not known. Choose from {listed(allowed, 200)}.")


def require_count(option: str, value: object, least: int = 1, most: int = 10**7) -> None:
    """Refuse a value that is not a whole number in range."""
    if isinstance(value, bool) or not (isinstance(value, Integral) and least <= int(value) <= most):
        raise FormulaError(f"{option}={value!r} must be a whole number from {least} to {most:,}.")


def read_seed(seed: int | None) -> int:
    """Check a seed, or make one up so that it can be reported."""
    if seed is None:
        return secrets.randbits(32)
    require_count("seed", seed, least=0, most=2**64)
    return int(seed)


def known_keywords[C: type](cls: C) -> C:
    """Make a class's constructor and methods answer a misspelt keyword with the right ones."""
    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method) and (name == "__init__" or not name.startswith("_")):
            setattr(cls, name, listing_keywords(method))
    return cls


def listing_keywords[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make a function answer a misspelt keyword with the right ones."""
    known = [name for name in inspect.signature(function).parameters if name != "self"]

    @wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> R:
        if unknown := [keyword for keyword in keywords if keyword not in known]:
            name = function.__qualname__.removesuffix(".__init__")
            raise KeywordError(
                f"{name} has no keyword {listed(unknown)}. It takes {listed(known, 50)}."
            )
        return function(*arguments, **keywords)

    return checked
