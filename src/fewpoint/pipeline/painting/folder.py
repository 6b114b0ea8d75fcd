"""The labeller's folder: which scans were painted, with which options, and where the strokes are."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from fewpoint.errors import FileError, blaming
from fewpoint.io import files

SETTINGS, STROKES, CACHE = "survey.json", "strokes.jsonl", ".cache"
VERSION = 1


class Choices(msgspec.Struct, frozen=True, kw_only=True):
    """The options of `fewpoint label`."""

    field: str | None = None
    unlabelled: list[int] | None = None
    unit: str | None = None
    ignore: tuple[str, ...] = ()
    up: str | None = None
    noise: bool = True
    start: str | None = None  # the name, in the folder, of the model that the labelling starts from

    def over(self, kept: "Choices") -> "Choices":
        """An option that is not given again stays as it was."""
        usual = msgspec.structs.asdict(Choices())
        given = {name: value for name, value in msgspec.structs.asdict(self).items() if value != usual[name]}
        return msgspec.structs.replace(kept, **given)


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    kind: str = "labeller"
    version: int = VERSION
    scans: dict[str, str] = {}  # each one's path from the folder, and its identity
    names: dict[int, str] = {}  # of the codes that the scans and the first model have brought
    choices: Choices = Choices()


def is_labelling(folder: Path) -> bool:
    """Whether this is a folder that `fewpoint label` has opened."""
    return (folder / SETTINGS).is_file() and (folder / STROKES).is_file()


def default_folder(scans: Sequence[Path]) -> Path:
    """Beside the scans; or, where nothing can be written there, in the working folder."""
    name = f"{scans[0].stem}-labels" if len(scans) == 1 else "fewpoint-labels"
    beside = min((scan.absolute().parent for scan in scans), key=lambda folder: (len(folder.parts), folder))
    return beside / name if os.access(beside, os.W_OK) or is_labelling(beside / name) else Path(name)


def read_settings(folder: Path) -> Settings:
    path = folder / SETTINGS
    if not path.exists():
        return Settings()
    try:
        with blaming(path):
            settings = msgspec.json.decode(path.read_bytes(), type=Settings)
    except msgspec.DecodeError as error:
        raise FileError(path, f"the file is damaged: {error}") from error
    if settings.version > VERSION:
        raise FileError(path, "made by a later fewpoint: upgrade to open it")
    if not settings.scans:
        raise FileError(path, "the labeller needs this name for a file of its own: choose another folder with -o")
    return settings


def write_settings(folder: Path, settings: Settings) -> None:
    files.write_bytes(folder / SETTINGS, msgspec.json.format(msgspec.json.encode(settings)), overwrite=True)


def name_from(folder: Path, scan: Path) -> str:
    """A relative path, so that a survey can be moved along with its labels. Between drives there is none."""
    scan, folder = scan.resolve(), folder.resolve()
    return Path(os.path.relpath(scan, folder) if scan.anchor == folder.anchor else scan).as_posix()


def scan_named(folder: Path, name: str) -> Path:
    return (folder.resolve() / name).resolve()
