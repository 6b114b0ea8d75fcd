"""The optional parts of an installation."""

from importlib.util import find_spec

from fewpoint.errors import InputError

_MODULES = {"torch": ["torch"], "cluster": ["distributed"], "label": ["starlette", "uvicorn"]}


def require(extra: str, purpose: str) -> None:
    if not all(map(find_spec, _MODULES[extra])):
        raise InputError(f"{purpose} needs the extra '{extra}': in fewpoint's folder, run pip install \".[{extra}]\"")
