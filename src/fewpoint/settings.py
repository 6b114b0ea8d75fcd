"""Changing a frozen config by name, with values from Python, JSON or the command line."""

import dataclasses
import math
import typing
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from fewpoint.errors import InputError

Config = TypeVar("Config")

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def configured(config: Config, settings: Mapping[str, object]) -> Config:
    kinds = typing.get_type_hints(type(config))
    if unknown := settings.keys() - kinds.keys():
        raise InputError(f"this method has no setting {min(unknown)!r}; it has {', '.join(kinds)}")
    changes = {name: _parse(name, kinds[name], str(value).strip().lower()) for name, value in settings.items()}
    return dataclasses.replace(config, **changes)  # type: ignore[type-var]


def _parse(name: str, kind: Any, text: str) -> object:
    if kind is bool or typing.get_origin(kind) is Literal:
        choices = _TRUTH if kind is bool else {choice: choice for choice in typing.get_args(kind)}
        if text not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {text!r}")
        return choices[text]
    try:
        if math.isfinite(value := kind(text)):
            return value
    except (ValueError, OverflowError):
        pass
    raise InputError(f"{name} must be {'a whole number' if kind is int else 'a number'}, not {text!r}")
