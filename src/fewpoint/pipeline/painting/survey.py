"""The scans that are being painted, square by square, as they lie in the cache.

A point's id is its scan's number and its own number in that file, as one integer. Within a square the ids rise.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewpoint._utils.cache import Cache
from fewpoint.cloud import COLOUR, UNLABELLED
from fewpoint.errors import InputError
from fewpoint.labels import policy
from fewpoint.labels.policy import LabelPolicy, Tally
from fewpoint.model.model import Model
from fewpoint.pipeline import groups, labelling, store
from fewpoint.pipeline.jobs import TileJob
from fewpoint.pipeline.painting import edits
from fewpoint.pipeline.painting.intake import INDEX, OWN, THIN_LEVEL, Intake, is_in_level
from fewpoint.spatial.lattice import codes_of

TILE_POINTS = 3_000_000  # under half the usual, since the user waits for one. An export cuts the same tiles.
WHOLE_POINTS = 2_000_000  # up to here, all points are drawn and all features are kept
MOST_CLASSES = 64
INDEX_BITS = 32

Selection = dict[int, np.ndarray]  # for each of some squares, rising ids

_HIGHEST_OWN_CODE = 65535
_CACHED_POINTS = 3_000_000
_FINEST_POINTS = 1_000_000  # the most that are drawn of one square


class Points(NamedTuple):
    """Those of a square, at some level."""

    xyz: np.ndarray
    ids: np.ndarray
    own: np.ndarray  # the class that each has in its file, or -1


class _Runs:
    """The runs of all scans' stores, ordered by square."""

    def __init__(
        self, stores: Sequence[store.Stored | None], runs: Sequence[np.ndarray], squares: Sequence[np.ndarray]
    ):
        self._stores = stores
        order = np.argsort(np.concatenate(squares), kind="stable")
        self._runs = np.concatenate(runs)[order]
        self._squares = np.concatenate(squares)[order]
        self._scans = np.repeat(np.arange(len(runs)), [len(each) for each in runs])[order]

    def of(self, square: int) -> Iterator[tuple[int, store.Part]]:
        """Each scan that has points in a square, and its runs there."""
        span = slice(*np.searchsorted(self._squares, [square, square + 1]))
        for number in np.unique(self._scans[span]).tolist():
            stored = self._stores[number]
            assert stored is not None
            yield number, store.Part(stored, self._runs[span][self._scans[span] == number])


class Survey:
    """Squares go by their numbers. Scans that lend each other context form a group, and share their squares."""

    def __init__(self, paths: Sequence[Path], intake: Intake, model: Model, label_policy: LabelPolicy) -> None:
        self.paths = paths
        self.scans = intake.scans
        self.names = intake.names
        self.model = model  # only for its features
        self.policy = label_policy
        self.tile_points = TILE_POINTS
        self._cache = Cache(_CACHED_POINTS)
        self._chunk_cache = Cache(_CACHED_POINTS)
        self._count_own_classes()
        self._plan_squares()
        self.is_whole = self.counts.sum() <= WHOLE_POINTS
        self.finest_levels = np.ceil(np.log2(np.maximum(self.counts / _FINEST_POINTS, 1)) / 2).astype(int)
        self.finest_levels *= not self.is_whole

    def points(self, square: int, level: int = 0) -> Points:
        size = max(int(self.counts[square]) >> 2 * level, 1)
        return self._cache.get((square, level), size, lambda: self._read_points(square, level))

    def looks(self, square: int, level: int) -> np.ndarray:
        """Points x 4 bytes: red, green, blue and intensity."""
        columns = self._read(square, level, dict.fromkeys([*COLOUR, "intensity"], np.float32))
        black, white = next((scan.intensities for scan in self.scans if "intensity" in scan.looks), (0, 0))
        columns["intensity"] = (columns["intensity"] - black) * np.float32(255 / (white - black or np.inf))
        bands = np.stack([columns[name] for name in (*COLOUR, "intensity")], axis=1)
        return np.nan_to_num(bands).clip(0, 255).astype(np.uint8)

    def scans_in(self, square: int) -> list[int]:
        return [number for number, _ in self._runs.of(square)]

    def squares_around(self, square: int) -> list[int]:
        """Itself, and those of its group that touch it."""
        is_near = (np.abs(self.places - self.places[square]) <= 1).all(axis=1)
        return np.flatnonzero(is_near & (self.group_of == self.group_of[square])).tolist()

    def squares_of_tile(self, tile: int) -> np.ndarray:
        return np.flatnonzero(self.tile_of == tile)

    def squares_of_runs(self, group: int, runs: np.ndarray) -> np.ndarray:
        first, end = np.searchsorted(self.group_of, [group, group + 1])
        return first + np.searchsorted(codes_of(self.places[first:end]), codes_of(runs))

    def labelled_squares(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a square and a class that a file has in it."""
        pairs = set()
        for number, scan in enumerate(self.scans):
            classes = list(self.own_classes[number])
            for chunk in np.unique(self._scan_runs[number][:, store.CHUNK]).tolist() if classes else ():
                squares, own = self._squares_of_chunk(number, chunk), scan.stored.column(chunk, OWN)
                for code in classes:
                    pairs |= {(square, code) for square in np.flatnonzero(np.bincount(squares[own == code])).tolist()}
        squares, codes = np.array(sorted(pairs), np.int64).reshape(-1, 2).T
        return squares, codes

    def pack(self, selection: Selection) -> edits.Points:
        ids = np.sort(np.concatenate(list(selection.values())))
        scans, indices = np.divmod(ids, 2**INDEX_BITS)
        return {self.scans[n].identity: edits.pack(indices[scans == n]) for n in np.unique(scans).tolist()}

    def unpack(self, points: edits.Points) -> Selection:
        """Without the points of scans that are not open, and those that are now withheld or noise."""
        found: dict[int, list[np.ndarray]] = {}
        for number, scan in enumerate(self.scans):
            if scan.identity not in points:
                continue
            indices = edits.unpack(points[scan.identity])
            chunks = np.searchsorted(scan.chunk_ends, indices, "right")
            for chunk in np.intersect1d(chunks, self._scan_runs[number][:, store.CHUNK]).tolist():
                squares, own = self._locate(number, chunk, indices[chunks == chunk])
                for square in np.unique(squares).tolist():
                    found.setdefault(square, []).append(number << INDEX_BITS | own[squares == square])
        return {square: np.concatenate(ids) for square, ids in sorted(found.items())}

    def _locate(self, number: int, chunk: int, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The squares of those of a chunk's points that are stored, and their indices."""
        stored = self.scans[number].stored

        def in_file_order() -> tuple[np.ndarray, np.ndarray]:
            ranks = stored.ranks(chunk)
            return stored.column(chunk, INDEX)[ranks], self._squares_of_chunk(number, chunk)[ranks]

        known, squares = self._chunk_cache.get((number, chunk), _CACHED_POINTS // 8, in_file_order)
        places, is_found = find_sorted(known, indices.astype(known.dtype))
        return squares[places[is_found]], indices[is_found]

    def _squares_of_chunk(self, number: int, chunk: int) -> np.ndarray:
        """For each of its points, in the order in which they are stored."""
        own = self._scan_runs[number][:, store.CHUNK] == chunk
        return np.repeat(self._run_squares[number][own].astype(np.int32), self._scan_runs[number][own, store.COUNT])

    def _count_own_classes(self) -> None:
        tallies = {is_las: Tally(is_las) for is_las in {scan.is_las for scan in self.scans}}
        for scan in self.scans:
            tallies[scan.is_las].counts.update(scan.counts)
        blanks = {is_las: self.policy.blank_in_painted_scan(tally) for is_las, tally in tallies.items()}
        self.blanks = [blanks[scan.is_las] for scan in self.scans]
        self.own_classes = [
            Tally(scan.is_las, Counter(scan.counts)).classes(blank)
            for scan, blank in zip(self.scans, self.blanks, strict=True)
        ]
        self.own_counts: Counter[int] = sum(self.own_classes, Counter())
        if len(self.own_counts) > MOST_CLASSES or max(self.own_counts, default=0) > _HIGHEST_OWN_CODE:
            raise InputError(f"the labels hold over {MOST_CLASSES} classes, or a code over {_HIGHEST_OWN_CODE:,}")

    def _plan_squares(self) -> None:
        """Groups and tiles are those that `segment` would make, so that an export gives the same labels."""
        lattice = self.model.lattice
        stores = [scan.stored for scan in self.scans]
        kinds = [(scan.stored.conditions.attributes, scan.system) for scan in self.scans]
        self.groups = groups.group_scans(
            [each.footprint for each in stores], kinds, lattice.step / groups.GAPS_A_SQUARE
        )
        self._scan_runs = [each.runs() for each in stores]
        squares = [store.squares_of(np.concatenate([self._scan_runs[n] for n in group])) for group in self.groups]
        self.places, self.counts = (np.concatenate(each) for each in zip(*squares, strict=True))
        self.group_of = np.repeat(np.arange(len(squares)), [len(counts) for _, counts in squares])

        self.tiles: list[TileJob] = []
        self.tile_of = np.zeros(len(self.counts), int)
        for group, members in enumerate(self.groups):
            tiles, _ = labelling.plan_tiles([stores[n] for n in members], lattice, self.tile_points, Path())
            for tile in tiles:
                self.tile_of[(self.group_of == group) & tile.core.holds(self.places)] = len(self.tiles)
                self.tiles.append(tile)

        group_of_scan = {number: group for group, members in enumerate(self.groups) for number in members}

        def squares_of(runs: Sequence[np.ndarray]) -> list[np.ndarray]:
            return [self.squares_of_runs(group_of_scan[number], each) for number, each in enumerate(runs)]

        self._run_squares = squares_of(self._scan_runs)
        self._runs = _Runs(stores, self._scan_runs, self._run_squares)
        thinned = [scan.thinned.runs() if scan.thinned else self._scan_runs[0][:0] for scan in self.scans]
        self._thinned_runs = _Runs([scan.thinned for scan in self.scans], thinned, squares_of(thinned))

    def _read_points(self, square: int, level: int) -> Points:
        columns = self._read(square, level, {store.XYZ: np.dtype((np.float64, 3)), OWN: np.int32})
        return Points(columns[store.XYZ], columns[INDEX], columns[OWN])

    def _read(self, square: int, level: int, kinds: dict[str, np.typing.DTypeLike]) -> dict[str, np.ndarray]:
        """Some columns, and the ids under INDEX. Colour runs to 255, and a blank code becomes -1."""
        kinds = kinds | {INDEX: np.int64}
        pieces = [{name: np.zeros(0, kind) for name, kind in kinds.items()}]
        for number, part in (self._runs if level < THIN_LEVEL else self._thinned_runs).of(square):
            columns = {name: np.zeros(part.runs[:, store.COUNT].sum(), kind) for name, kind in kinds.items()}
            store.read_into(columns, [part], white=255)
            if level:
                kept = np.flatnonzero(is_in_level(columns[INDEX], level))
                columns = {name: values.take(kept, axis=0) for name, values in columns.items()}
            columns[INDEX] |= number << INDEX_BITS
            if OWN in columns:
                columns[OWN][~policy.has_class(columns[OWN], self.blanks[number])] = UNLABELLED
            pieces.append(columns)
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in kinds}


def find_sorted(rising: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each wanted value is among the rising ones, and whether it is there at all."""
    if not len(rising):
        return np.zeros(len(wanted), np.intp), np.zeros(len(wanted), bool)
    places = np.searchsorted(rising, wanted).clip(max=len(rising) - 1)
    return places, rising[places] == wanted


def renumbered(values: np.ndarray, new: Mapping[int, int], other: int = UNLABELLED) -> np.ndarray:
    """Codes or numbers, through a mapping. Any that it lacks, and -1, become `other`."""
    table = np.full(max([*new, int(values.max(initial=0))]) + 2, other, np.int32)
    table[list(new)] = list(new.values())
    return table[values]
