"""The errors that users can act on, and the checks of API arguments that raise them."""

import math
from collections.abc import Hashable
from numbers import Real
from types import NoneType, UnionType
from typing import get_args

_MAX_NUMBER = 1e30  # excludes infinity, and numbers that float32 cannot hold


class InputError(ValueError):
    """An input cannot be used. The message is one line that names the input and the cause."""


class NoFaceError(InputError):
    """The image is readable, but no face was found. The user can place the landmarks."""


def require_type(name: str, value: object, expected: type | UnionType, advice: str = "") -> None:
    """Raises `InputError` unless an argument of the API has the type that it needs."""
    if not isinstance(value, expected):
        types = [expected] if isinstance(expected, type) else get_args(expected)
        names = [each.__name__ for each in types if each is not NoneType]
        problem = f"{name} must be of type {' or '.join(names)}, not {type(value).__name__}"
        raise InputError(f"{problem}; {advice}" if advice else problem)


def require_number(
    name: str, value: object, low: float, high: float = math.inf, unit: str = ""
) -> None:
    """Raises `InputError` unless `value` is a finite number from `low` to `high`."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= min(high, _MAX_NUMBER)):  # pyright: ignore[reportOperatorIssue]
        wanted = f"from {low} to {high}{unit}" if high < math.inf else f"{low} or more"
        shown = str(value) if is_number else repr(value)
        raise InputError(f"{name} must be {wanted}, not {shown:.40}")


def require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if not (isinstance(value, Hashable) and value in choices):  # An array would compare by element.
        wanted = f"{', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}"
        raise InputError(f"{name} must be {wanted}, not {value!r:.40}")
