"""Compiled kernels on disk. The cache only saves time: whatever is wrong with it, the kernel is compiled again.

Numba's own cache needs a folder that it can write, trusts what it finds there, and notices a change only in the
kernel's own file. A kernel also holds the helpers and constants that its module imports.
"""

import hashlib
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core import caching, serialize
from numba.core.runtime import rtsys

_IMPORT = re.compile(r"^(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.MULTILINE)
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_IMPORT_ROOT = Path(__file__).parents[2]

_compiled_modules: dict[str, Path] = {}  # the file of each module that defines a kernel or a helper


def watch(function: Callable[..., Any]) -> None:
    """Make a change to this function's file count for the kernels of every module that imports it."""
    _compiled_modules[function.__module__] = Path(function.__code__.co_filename)


def cache_for(function: Callable[..., Any]) -> Any:
    """The cache for a kernel's dispatcher. It keeps nothing on a machine where no folder can be written."""
    try:
        return _KernelCache(function)
    except (RuntimeError, OSError):
        return caching.NullCache()


class _KernelCache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        own_stamp = self._impl.locator.get_source_stamp()
        stamp = repr((numba.__version__, own_stamp, _sources_digest(function.__module__))).encode()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba would first import all that it needs to compile, SciPy's BLAS too. To load, it needs its runtime."""
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        """Numba would also keep the kernel's LLVM code, for other kernels to link to, and parse it at every start.

        Only Python calls a kernel. So a module that holds just the name of its entry point is kept instead.
        """
        entry_point = f'define void @"{data.fndesc.llvm_cpython_wrapper_name}"() {{ ret void }}'
        data.library._shared_module = llvm.parse_assembly(entry_point)
        with suppress(OSError):  # such as a full disk
            super().save_overload(sig, data._replace(type_annotation=""))


class _CheckedFiles(caching.IndexDataCacheFile):
    """Numba's index and data files, each ending in a checksum of its contents and of the kernel's sources.

    LLVM aborts the process on damaged machine code, so nothing is loaded before its checksum is found right.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (key, data))

    def load(self, key: Any) -> Any:
        # Two processes that compile at once can give one file name to different signatures.
        saved_key, data = super().load(key) or (None, None)
        return data if saved_key == key else None

    def _load_index(self) -> Any:
        return self._read(self._index_path) or {}

    def _save_index(self, overloads: Any) -> None:
        self._write(self._index_path, overloads)

    def _load_data(self, name: str) -> Any:
        return self._read(self._data_path(name))

    def _save_data(self, name: str, data: Any) -> None:
        self._write(self._data_path(name), data)

    def _read(self, path: str) -> Any:
        """What a file holds, or None if it is missing, stale or damaged."""
        try:
            contents = Path(path).read_bytes()
        except OSError:
            return None
        payload = contents[:-_CHECKSUM_BYTES]
        return pickle.loads(payload) if contents.endswith(self._checksum(payload)) else None

    def _write(self, path: str, value: Any) -> None:
        payload = serialize.dumps(value)
        with self._open_for_write(path) as stream:
            stream.write(payload + self._checksum(payload))

    def _checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._source_stamp + payload).digest()


@cache
def _sources_digest(module: str) -> str:
    """A hash of a module's source, and of all that it imports from fewpoint, directly or not."""
    reached = {module}
    waiting = [module]
    while waiting:
        for name in _imports(waiting.pop()) - reached:
            if name.partition(".")[0] == "fewpoint" or name in _compiled_modules:
                reached.add(name)
                waiting.append(name)
    return hashlib.sha256("".join(map(_source, sorted(reached))).encode()).hexdigest()


@cache
def _imports(module: str) -> set[str]:
    """The modules that a module imports at its top level. Parsing the whole file would slow every start."""
    names: set[str] = set()
    for package, listed in _IMPORT.findall(_source(module)):
        words = re.findall(r"[\w.]+", listed)
        names.update([package, *(f"{package}.{word}" for word in words)] if package else words)
    return names


@cache
def _source(module: str) -> str:
    """Empty for a name that is no module, such as that of an imported function."""
    stem = _IMPORT_ROOT.joinpath(*module.split("."))
    for path in (_compiled_modules.get(module, stem.with_suffix(".py")), stem / "__init__.py"):
        if path.is_file():
            return path.read_text(encoding="utf-8")
    return ""
