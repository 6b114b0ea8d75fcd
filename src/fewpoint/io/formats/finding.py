"""From the files, folders and patterns that a user names to a list of scans."""

import errno
import glob
import os
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from fewpoint.errors import FileError, blaming, warn
from fewpoint.io.formats.kinds import READABLE, WRITABLE, is_mostly_numbers, why_no_scan
from fewpoint.io.formats.streams import chunks

_TRIAL_POINTS = 1000
_NEVER_LABELLED = (".ptx", ".bin")


def find_scans(arguments: Iterable[Path], labelled: bool = False) -> list[Path]:
    """Files as they are, the scans in folders, and the matches of patterns; each once.

    With `labelled`, the formats that cannot hold labels are passed over in folders and patterns.
    """
    found: dict[Path, Path] = {}
    for argument in arguments:
        with blaming(argument):
            is_pattern = not argument.exists() and bool(set(str(argument)) & set("*?["))
            if argument.is_dir():
                paths = _scans_among(argument.iterdir(), argument, labelled)
            elif is_pattern:
                paths = _scans_among(_glob(argument), argument, labelled)
            else:
                paths = [argument]
        for path in paths:
            found.setdefault(_resolved(path), path)
    return list(found.values())


def matches(argument: Path) -> list[Path]:
    """The files of any kind that a pattern matches. Any other name stands for itself."""
    return [argument] if argument.exists() else sorted(_glob(argument)) or [argument]


def _glob(pattern: Path) -> list[Path]:
    return [Path(name) for name in glob.glob(str(pattern), recursive=True)]  # noqa: PTH207


def _resolved(path: Path) -> Path:
    try:
        path.stat()
    except OSError as error:  # any other fault is named when the scan is read
        if error.errno == errno.ELOOP:
            raise FileError(path, "this link leads round in a loop, and to no file") from error
    return path.resolve()


def _scans_among(paths: Iterable[Path], argument: Path, labelled: bool) -> list[Path]:
    suffixes = [suffix for suffix in READABLE if not (labelled and suffix in _NEVER_LABELLED)]
    named = sorted(path for path in paths if path.suffix.lower() in suffixes and not path.name.startswith("."))
    named = [path for path in named if not path.is_dir()]
    reasons = {path: _why_passed_over(path) for path in named}
    scans = [path for path in named if reasons[path] is None]
    if not scans and named:
        raise FileError(argument, f"no scans found; of {named[0].name}: {reasons[named[0]]}")
    if not scans:
        raise FileError(argument, f"no scans found; their names must end in one of {' '.join(suffixes)}")
    for path in named:
        if isinstance(reasons[path], FileError):
            warn(f"passed over {reasons[path]}")
    return _without_raw_copies(scans)


def _why_passed_over(path: Path) -> str | FileError | None:
    """What a file is known to be instead of a scan, or the error that leaves that in doubt."""
    if not path.is_file() or not os.access(path, os.R_OK):  # it is named when it is read
        return None
    if reason := why_no_scan(path):
        return reason
    # Programs of all sorts name their text so. One that is mostly numbers is a scan, even if it is a damaged one.
    if path.suffix.lower() == ".asc" and not is_mostly_numbers(path):
        try:
            with closing(chunks(path, _TRIAL_POINTS)) as clouds:
                next(clouds)
        except FileError as error:
            return error
    return None


def _without_raw_copies(scans: list[Path]) -> list[Path]:
    """Without a PTX or KITTI file that lies beside its conversion. Both would come back under one name, as LAZ."""
    becoming_laz: dict[Path, Path] = {}
    for path in scans:
        suffix = path.suffix.lower()
        if suffix == ".laz" or suffix not in (*WRITABLE, *_NEVER_LABELLED):
            becoming_laz.setdefault(path.with_suffix(""), path)
    kept = []
    for path in scans:
        is_raw = path.suffix.lower() in _NEVER_LABELLED
        twin = becoming_laz.setdefault(path.with_suffix(""), path) if is_raw else path
        if twin == path:
            kept.append(path)
        else:
            warn(f"passed over {path}: {twin.name} beside it has the same name")
    return kept
