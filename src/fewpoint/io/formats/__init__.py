"""Reading and writing scans. A file's extension chooses its format."""

from pathlib import Path

from fewpoint.cloud import Cloud
from fewpoint.io.files import PathLike
from fewpoint.io.formats.finding import find_scans, matches
from fewpoint.io.formats.kinds import READABLE, WRITABLE, is_las, is_text, kind_of
from fewpoint.io.formats.streams import CHUNK_POINTS, chunks, rehearse, write_chunks

__all__ = [
    "CHUNK_POINTS",
    "READABLE",
    "WRITABLE",
    "chunks",
    "find_scans",
    "is_las",
    "is_text",
    "kind_of",
    "matches",
    "read",
    "rehearse",
    "write",
    "write_chunks",
]


def read(path: PathLike) -> Cloud:
    """Read the whole of a scan.

    Parameters
    ----------
    path : str or Path
        A LAS, LAZ, PLY, PCD, E57, PTX, KITTI `.bin`, `.npy` or delimited text file.

    Returns
    -------
    Cloud
        Every point, in the file's order. `xyz` is n x 3 float64, in the file's own units.

    Raises
    ------
    FileError
        If the file is missing, damaged or of an unknown kind.

    Examples
    --------
    >>> _ = Path("spots.csv").write_text("x,y,z,class\\n0,0,0,2\\n4,1,9,6\\n")
    >>> read("spots.csv").labels.tolist()
    [2.0, 6.0]
    """
    (cloud,) = chunks(Path(path), None)
    return cloud


def write(path: PathLike, cloud: Cloud, *, overwrite: bool = False) -> None:
    """Write a cloud. One that was read from this format keeps all that its file held.

    What the format cannot hold is named in a FewpointWarning. The file appears whole or not at all.

    Parameters
    ----------
    path : str or Path
        It ends in `.las`, `.laz`, `.ply`, `.pcd`, `.txt`, `.csv`, `.xyz`, `.pts` or `.asc`.
    cloud : Cloud
        Its positions are written in the units that they have.
    overwrite : bool
        Whether to replace a file that exists.

    Raises
    ------
    FileError
        If the file exists or cannot be written, or a value does not fit the format.

    Examples
    --------
    >>> scan = Cloud([[0, 0, 0], [4, 1, 9]])
    >>> write("labelled.laz", scan.with_labels([2, 6]))
    >>> read("labelled.laz").labels.tolist()
    [2, 6]
    """
    write_chunks(Path(path), [cloud], overwrite)
