"""The hidden folder beside a job's output. It keeps finished work until the job ends well.

Everything in it is named by a hash of what it was made from, so no run can take up another's work by mistake, and a
run with a wrong option destroys nothing.
"""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import filelock
import msgspec

from fewpoint.errors import FewpointError, FileError, blaming, warn
from fewpoint.io import files
from fewpoint.io.files import Stamp, stamp_of
from fewpoint.pipeline.corrections import Corrections

Value = TypeVar("Value")

DONE = "done"  # the name, or the ending, of a note that a part of the work is finished

_LAYOUT = 6  # raise this when the scratch files or the tiles change, so that no run resumes from older ones
_SUFFIX = ".fewpoint-scratch"
_LOCK, _OUTPUTS = "lock", "outputs.json"
_BUSY = "another fewpoint is writing this output: wait for it, or stop it"


class ScanFile(msgspec.Struct, frozen=True):
    """A scan to label, as it was when the job first saw it."""

    path: str
    output: str
    stamp: Stamp
    meridian: float | None  # about which it is projected, if it is in degrees
    system: str | None  # equal for scans in one coordinate system
    is_example: bool
    corrections: Corrections | None = None

    @property
    def size(self) -> int:
        return self.stamp[0]


class Receipt(msgspec.Struct, frozen=True):
    """Proof that an unfinished job wrote an output."""

    scan: ScanFile
    size_and_time: tuple[int, int]  # of the output
    settings: str  # a hash of the model and the options
    tiles: str  # a hash of all that the labels came from
    report: dict[str, Any]


class _FitRecord(msgspec.Struct):
    stamps: dict[str, Stamp]  # of the files that a model was learned from
    model: str


def hash_of(*things: object) -> str:
    """Of bytes, and of values whose repr says all about them."""
    digest = hashlib.sha256(b"%d" % _LAYOUT)
    for thing in things:
        digest.update(thing if isinstance(thing, bytes) else repr(thing).encode())
    return digest.hexdigest()[:20]


def read_note(path: Path, kind: type[Value]) -> Value | None:
    """What `write_note` left, if anything."""
    try:
        return msgspec.msgpack.decode(path.read_bytes(), type=kind, dec_hook=lambda kind, text: kind(text))
    except (OSError, msgspec.DecodeError):
        return None


def write_note(path: Path, value: object) -> None:
    files.write_bytes(path, msgspec.msgpack.encode(value, enc_hook=str), overwrite=True)


def read_receipt(path: Path, output: Path) -> Receipt | None:
    """The receipt in that file, if its output is still as an unfinished job left it."""
    receipt = read_note(path, Receipt)
    is_intact = receipt is not None and output.is_file() and receipt.size_and_time == stamp_of(output)[:2]
    return receipt if is_intact else None


class Scratch:
    def __init__(self, outputs: Sequence[Path]) -> None:
        """All the outputs lie in one folder."""
        self.outputs = [path.absolute() for path in outputs]
        self.folder = self.outputs[0].with_name(f".{self.outputs[0].name[:100]}{_SUFFIX}")
        self.is_unfinished = False  # set when a job goes on past a failure that a repeat may mend

    def receipt(self, output: Path) -> Receipt | None:
        return read_receipt(self.receipt_file(output), output)

    def receipt_file(self, output: Path) -> Path:
        return self.folder / f"receipt-{hash_of(output.name)}"

    def replaced(self, scan: Path) -> Receipt | None:
        """The receipt of a scan that an unfinished job has labelled in place."""
        receipt = self.receipt(scan)
        return receipt if receipt is not None and files.is_same_file(Path(receipt.scan.path), scan) else None

    def model_file(self, contents: bytes) -> Path:
        path = self.folder / f"model-{hash_of(contents)}"
        if not path.exists():
            files.write_bytes(path, contents, overwrite=True)
        return path

    def remember_model(self, request: str, learned_from: Sequence[Path], model_file: Path) -> None:
        stamps = {str(path.absolute()): stamp_of(path) for path in learned_from}
        write_note(self.folder / f"fit-{request}", _FitRecord(stamps, model_file.name))

    def recall_model(self, request: str) -> Path | None:
        """The model that an unfinished job learned for the same request, from files that only that job has changed."""
        record = read_note(self.folder / f"fit-{request}", _FitRecord)
        if record is None:
            return None
        for name, stamp in record.stamps.items():
            receipt = self.replaced(Path(name))
            if not Path(name).exists() or stamp != (receipt.scan.stamp if receipt else stamp_of(Path(name))):
                return None
        return self.folder / record.model

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Be the only writer of the outputs. The folder is removed afterwards, unless it holds work to resume."""
        with blaming(self.folder):
            self.folder.mkdir(exist_ok=True)
            lock = try_lock(self.folder)
        if lock is None:
            raise FileError(self.outputs[0], _BUSY)
        keep = True
        try:
            write_note(self.folder / _OUTPUTS, [path.name for path in self.outputs])
            self._refuse_rivals()
            self._remove_partial_outputs()
            yield
            self._remove_partial_outputs()  # of workers that died
            keep = self.is_unfinished
        except FewpointError:
            keep = any(self.folder.glob("tiles-*/*.npy"))
            raise
        finally:
            keep = keep and any(self.folder.glob(f"scan-*/*{DONE}"))
            if keep:
                warn(f"the finished work is kept in {self.folder}; repeat the command to go on from there")
            else:
                shutil.rmtree(self.folder, ignore_errors=True)
            lock.release()

    def _refuse_rivals(self) -> None:
        """A job on other scans has a folder of its own, and may still share an output."""
        names = {path.name for path in self.outputs}
        for other in self.folder.parent.glob(f".*{_SUFFIX}"):
            shared = names.intersection(read_note(other / _OUTPUTS, list[str]) or ())
            if other != self.folder and shared:
                if (lock := try_lock(other)) is None:
                    raise FileError(self.folder.with_name(min(shared)), _BUSY)
                lock.release()

    def _remove_partial_outputs(self) -> None:
        for path in files.leftovers(self.outputs):
            with suppress(OSError):
                path.unlink()


def try_lock(folder: Path) -> filelock.BaseFileLock | None:
    """The system frees it when its process ends, however that happens."""
    lock = filelock.FileLock(folder / _LOCK)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        return None
    return lock
