"""Changing a frozen config by name, with values from Python, JSON or the command line."""

import dataclasses
import math
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from fewpoint.errors import InputError

Config = TypeVar("Config")

_TRUTH_WORDS = {"yes": "true", "on": "true", "no": "false", "off": "false"}
_EXPECTED = {int: "a whole number", float: "a number", bool: "yes or no"}


def configured(config: Config, settings: Mapping[str, object]) -> Config:
    """A copy of a dataclass with these fields changed. Each value is read as its field's type."""
    kinds = typing.get_type_hints(type(config))
    if unknown := settings.keys() - kinds.keys():
        raise InputError(f"this method has no setting {min(unknown)!r}; it has {', '.join(kinds)}")
    changes = {name: _convert(name, kinds[name], str(value).strip().lower()) for name, value in settings.items()}
    return dataclasses.replace(config, **changes)  # type: ignore[type-var]


def _convert(name: str, kind: Any, text: str) -> object:
    try:
        # Python's own numbers take forms that people type and JSON forbids, such as .5
        value = (
            kind(text) if kind in (int, float) else msgspec.convert(_TRUTH_WORDS.get(text, text), kind, strict=False)
        )
        if kind is not float or math.isfinite(value):
            return value
    except ValueError:
        pass
    expected = _EXPECTED.get(kind) or f"one of {', '.join(typing.get_args(kind))}"
    raise InputError(f"{name} must be {expected}, not {text!r}")
