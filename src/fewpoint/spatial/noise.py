"""Strays: points under or over the surface, alone or in small clusters, that belong to nothing.

A stray lies well beyond nearly all of its neighbours in plan, and much farther from the surface than the points there
are from each other. Ground under trees has other ground beside it, and a wire has more wire at its own height, so
neither counts. No label is needed, and no point farther than `reach` has a say.

Lengths are in spacings. That is the scan's median, or less in a crowded square, or more where the points are sparse.
"""

import numpy as np

from fewpoint._utils import parallel
from fewpoint.ops.simd import WIDTH, bits, inline, kernel, lane_numbers, load, lowest_bit, splat, where
from fewpoint.spatial.lattice import Lattice
from fewpoint.spatial.point_tree import PointTree, build_point_tree, points_within
from fewpoint.spatial.spacing import Spacing
from fewpoint.spatial.tree import STACK_DEPTH, Tree
from fewpoint.spatial.voxels import SQUARE

LOW, HIGH = 7, 18  # the ASPRS classes of noise
FEWEST_POINTS = 200  # a smaller scan has no surface to stray from

_REACH = 128  # even spacings
_PLAN_NEIGHBOURS = 48
_NEARBY_SPACING = 0.8  # the least share of a point's spacing that its neighbours in plan are taken to have
_TOLERATED = 2  # neighbours that may lie as far out as a stray does, being strays themselves
_CLUSTER_RADIUS, _CLUSTER_POINTS = 3.0, 12
# The points of the surface whose own spacing is measured. A stray that lies deep does harm, so more are tried.
_SURFACE_POINTS, _SURFACE_POINTS_IF_DEEP, _DEEP = 2, 4, 20.0

# How far a stray lies beyond its neighbours in plan, and from the nearest points in any direction.
_LOW_GAP, _LOW_DISTANCE = 3.0, 3.3
_HIGH_GAP, _HIGH_DISTANCE = 4.0, 5.0
_CLUSTER_GAP, _LOW_CLUSTER_DISTANCE, _HIGH_CLUSTER_DISTANCE = 5.0, 6.0, 16.0
_CONTRAST = 2.8  # that distance, over the spacing of the surface
_COMPANY_REACH, _MOST_COMPANY = 10.0, 3
_CAUTION = 1.18  # a point with company must be this much farther from the rest
_WIRE_REACH, _WIRE_SAG = 16.0, 0.2
_WIRE_POINTS, _WIRE_SLENDERNESS = 2, 0.22

_ROOM = 1 << 14  # for the points that one search finds
_LEAVES_A_JOB = 512
_MEASURED_LEAVES = 8  # of a crowded square


def find_strays(xyz: np.ndarray, spacing: Spacing, lattice: Lattice) -> np.ndarray:
    """For each of n x 3 finite positions: 0, LOW or HIGH. The reach is at most a square of the lattice."""
    points = build_point_tree(xyz, lattice)
    to_voxels = SQUARE / lattice.step
    reach = float(min(_REACH * spacing.even * to_voxels, SQUARE))
    spacings = _spacing_of_leaves(points, spacing.median * to_voxels)
    in_tree_order = np.zeros(len(xyz), np.uint8)

    def judge(leaves: slice) -> None:
        stack = np.empty(STACK_DEPTH, np.int64)
        plan, ball = np.empty((2, 4, _ROOM + WIDTH), np.float32)
        _judge_leaves(points.tree, leaves.start, leaves.stop, spacings, reach, stack, plan, ball, in_tree_order)

    parallel.each(judge, parallel.spans(len(spacings), _LEAVES_A_JOB))
    strays = np.flatnonzero(in_tree_order)
    noise = np.zeros(len(xyz), np.uint8)
    noise[points.order[strays]] = in_tree_order[strays]
    return noise


def _spacing_of_leaves(points: PointTree, median: float) -> np.ndarray:
    """In voxels: the scan's median spacing or, in a square that is far more crowded, that square's own."""
    n_leaves = np.bincount(points.square_of_leaf)
    ends = np.cumsum(n_leaves)
    spacings = np.full(len(n_leaves), median, np.float32)
    for square in np.flatnonzero(n_leaves * WIDTH > SQUARE**2 / median**2 / 4):
        leaves = slice(ends[square] - n_leaves[square], ends[square], n_leaves[square] // _MEASURED_LEAVES + 1)
        own = np.sqrt(np.median(points.tree.search(median, leaves).squared[:, 3]))
        if median / 16 < own < 0.7 * median:
            spacings[square] = own
    return spacings[points.square_of_leaf]


@kernel
def _judge_leaves(
    tree: Tree,
    first: int,
    last: int,
    spacings: np.ndarray,
    reach: float,
    stack: np.ndarray,
    plan: np.ndarray,
    ball: np.ndarray,
    out: np.ndarray,
) -> None:
    for leaf in range(first, last):
        least_spacing = np.float64(spacings[leaf])
        suspects = _suspects(tree.starts, tree.axes, leaf, spacings[leaf])
        while suspects:
            lane = lowest_bit(suspects)
            suspects &= suspects - 1
            centre = tree.axes[leaf, 0, lane], tree.axes[leaf, 1, lane], tree.axes[leaf, 2, lane]
            if _is_attached(tree, centre, least_spacing, stack, ball):
                continue
            count, radius = _plan_neighbours(tree, centre, least_spacing, reach, stack, plan)
            spacing = max(least_spacing, radius * np.sqrt(3 / min(max(count, 1), _PLAN_NEIGHBOURS)))
            out[tree.starts[leaf] + lane] = _judge(tree, centre, count, spacing, reach, stack, plan, ball)

            # Where the scan is sparse every point is a suspect, until it is seen to have company at the spacing there.
            if suspects and _NEARBY_SPACING * spacing > least_spacing:
                x, y = load(tree.axes, (leaf, 0, 0)) - centre[0], load(tree.axes, (leaf, 1, 0)) - centre[1]
                elsewhere = bits(x * x + y * y > radius * radius)
                suspects &= elsewhere | _suspects(tree.starts, tree.axes, leaf, np.float32(_NEARBY_SPACING * spacing))


@inline
def _suspects(starts: np.ndarray, axes: np.ndarray, leaf: int, spacing: np.float32) -> int:
    """A bit for each point of a leaf that the leaves around it along the curve do not show to have company."""
    x, y, z = load(axes, (leaf, 0, 0)), load(axes, (leaf, 1, 0)), load(axes, (leaf, 2, 0))
    inner = (np.float32(_CLUSTER_RADIUS) * spacing) ** 2
    outer = (np.float32(_LOW_CLUSTER_DISTANCE) * spacing) ** 2
    n_inner = n_outer = splat(0)
    suspects = bits(lane_numbers(0) < starts[leaf + 1] - starts[leaf])
    for other in (leaf, leaf + 1, leaf - 1, leaf + 2, leaf - 2):
        if suspects and 0 <= other < len(axes):
            for lane in range(starts[other + 1] - starts[other]):
                dx, dy, dz = x - axes[other, 0, lane], y - axes[other, 1, lane], z - axes[other, 2, lane]
                squared = dx * dx + dy * dy + dz * dz
                n_inner += where(squared < inner, 1, 0)
                n_outer += where(squared < outer, 1, 0)
            clustered = bits(n_inner <= _CLUSTER_POINTS) & bits(n_outer <= n_inner + 1)
            suspects &= bits(n_inner <= _TOLERATED + 1) | clustered
    return suspects


@inline
def _judge(
    tree: Tree,
    centre: tuple,
    count: int,
    spacing: float,
    reach: float,
    stack: np.ndarray,
    plan: np.ndarray,
    ball: np.ndarray,
) -> int:
    """0, LOW or HIGH for one point. `plan` has that many of its neighbours in plan, and `ball` is room for others."""
    if count <= _TOLERATED + 1:
        return LOW
    gap_below, gap_above = _gaps(plan, count, spacing)
    is_low = gap_below > _LOW_GAP
    if not is_low and gap_above <= _HIGH_GAP:
        return 0
    side = 1.0 if is_low else -1.0  # the sign of the way to the surface
    gap = gap_below if is_low else gap_above
    surface = _surface_spacing(tree, centre, plan, count, spacing, side * gap * spacing, reach, stack, ball)
    alone_within = max(_CONTRAST * surface, (_LOW_DISTANCE if is_low else _HIGH_DISTANCE) * spacing)
    cluster_within = max(_CONTRAST * surface, (_LOW_CLUSTER_DISTANCE if is_low else _HIGH_CLUSTER_DISTANCE) * spacing)

    radius = max(cluster_within, (_COMPANY_REACH if is_low else _WIRE_REACH) * spacing)
    count = points_within(tree, centre, min(radius, reach), 1, stack, ball)
    has_company = _count_level(ball, count, spacing, side) > _MOST_COMPANY
    n_members = _count_within(ball, count, _CLUSTER_RADIUS * spacing)
    is_cluster = (
        gap > _CLUSTER_GAP
        and not has_company
        and n_members <= _CLUSTER_POINTS
        and _count_within(ball, count, cluster_within) <= n_members + 1
    )
    if is_low:
        is_alone = _count_within(ball, count, alone_within * (_CAUTION if has_company else 1)) <= _TOLERATED + 1
        return LOW if is_alone or is_cluster else 0
    is_alone = n_members == 1 and _count_within(ball, count, alone_within) <= _TOLERATED
    is_flock = is_cluster and n_members > _WIRE_POINTS and not _is_level(ball, count, spacing)
    return HIGH if (is_alone or is_flock) and not _hangs_in_line(ball, count, spacing) else 0


@inline
def _is_attached(tree: Tree, centre: tuple, spacing: float, stack: np.ndarray, ball: np.ndarray) -> bool:
    """Whether a point has the company that the curve hid, where it jumps. This settles most suspects."""
    count = points_within(tree, centre, (_CLUSTER_RADIUS + 1.5) * spacing, 1, stack, ball)
    n_members = _count_within(ball, count, _CLUSTER_RADIUS * spacing)
    return n_members > _TOLERATED + 1 and (n_members > _CLUSTER_POINTS or count > n_members + 1)


@inline
def _hangs_in_line(ball: np.ndarray, count: int, spacing: float) -> bool:
    """Whether the two nearest points outside the cluster are at about its height, as the next ones of a wire are."""
    first = second = third = nearest_steep = np.inf
    for point in range(count):
        squared = ball[3, point]
        if squared <= (_CLUSTER_RADIUS * spacing) ** 2:
            continue
        if ball[2, point] ** 2 < _WIRE_SAG**2 * squared:
            first, second, third = _three_least(first, second, third, squared)
        else:
            nearest_steep = min(nearest_steep, squared)
    return second < nearest_steep


@inline
def _count_level(ball: np.ndarray, count: int, spacing: float, side: float) -> int:
    """The points outside the cluster that are about as far out as it is: other ground under a tree, or other leaves."""
    n_level = 0
    for point in range(count):
        in_reach = _CLUSTER_RADIUS**2 < ball[3, point] / spacing**2 < _COMPANY_REACH**2
        n_level += in_reach and side * ball[2, point] < spacing
    return n_level


@inline
def _count_within(found: np.ndarray, count: int, radius: float) -> int:
    limit = np.float32(radius * radius)
    within = 0
    for point in range(count):
        within += found[3, point] < limit
    return within


@inline
def _plan_neighbours(
    tree: Tree, centre: tuple, spacing: float, reach: float, stack: np.ndarray, plan: np.ndarray
) -> tuple:
    """Gather about 48 nearest points in plan, or all that are within reach. Returns their number and radius."""
    radius = min(3.5 * spacing, reach)
    count = points_within(tree, centre, radius, 0, stack, plan)
    while count >= _ROOM and radius > 1e-3:  # beside a crowded wall
        radius /= 4
        count = points_within(tree, centre, radius, 0, stack, plan)
    while count <= _PLAN_NEIGHBOURS and radius < reach:
        radius = min(radius * 1.2 * np.sqrt(_PLAN_NEIGHBOURS / max(count, 6)), reach)
        count = points_within(tree, centre, radius, 0, stack, plan)
    for factor in (0.5, 0.8, 0.95):
        while radius > 1e-3 and _count_within(plan, count, radius * factor) > _PLAN_NEIGHBOURS:
            radius *= factor
    kept = 0
    for point in range(count):
        if plan[3, point] < np.float32(radius * radius):
            for axis in range(3):
                plan[axis, kept] = plan[axis, point]
            plan[3, kept] = plan[3, point] + plan[2, point] ** 2
            kept += 1
    return kept, radius


@inline
def _gaps(plan: np.ndarray, count: int, spacing: float) -> tuple:
    """How far the point lies under the third lowest neighbour outside its cluster, and over the third highest."""
    low1 = low2 = low3 = high1 = high2 = high3 = np.inf
    for point in range(count):
        if plan[3, point] > (_CLUSTER_RADIUS * spacing) ** 2:
            low1, low2, low3 = _three_least(low1, low2, low3, plan[2, point])
            high1, high2, high3 = _three_least(high1, high2, high3, -plan[2, point])
    if low3 == np.inf:
        return 0.0, 0.0
    return low3 / spacing, high3 / spacing


@inline
def _three_least(first: float, second: float, third: float, value: float) -> tuple:
    return min(first, value), min(second, max(first, value)), min(third, max(second, value))


@inline
def _surface_spacing(
    tree: Tree,
    centre: tuple,
    plan: np.ndarray,
    count: int,
    spacing: float,
    height: float,
    reach: float,
    stack: np.ndarray,
    ball: np.ndarray,
) -> float:
    """The least distance to a third neighbour, among the few plan neighbours nearest to the point.

    The surface starts `height` above the point, or below it if that is negative.
    """
    least = reach / _CONTRAST
    beyond = (_CLUSTER_RADIUS * spacing) ** 2
    for _ in range(_SURFACE_POINTS if abs(height) < _DEEP * spacing else _SURFACE_POINTS_IF_DEEP):
        nearest = -1
        for point in range(count):
            on_surface = plan[2, point] / height > 0.999
            if on_surface and plan[3, point] > beyond and (nearest < 0 or plan[3, point] < plan[3, nearest]):
                nearest = point
        if nearest < 0 or least <= spacing:
            break
        beyond = plan[3, nearest]
        other = centre[0] + plan[0, nearest], centre[1] + plan[1, nearest], centre[2] + plan[2, nearest]
        first = second = third = least**2
        for point in range(points_within(tree, other, min(least, np.sqrt(beyond)), 1, stack, ball)):
            if ball[3, point] > 1e-4:
                first, second, third = _three_least(first, second, third, ball[3, point])
        least = np.sqrt(third)
    return least


@inline
def _is_level(ball: np.ndarray, count: int, spacing: float) -> bool:
    """Whether a cluster is much longer than it is tall, like a piece of wire."""
    length = _extent(ball, count, spacing, 0) + _extent(ball, count, spacing, 1)
    return _extent(ball, count, spacing, 2) < _WIRE_SLENDERNESS * length


@inline
def _extent(ball: np.ndarray, count: int, spacing: float, axis: int) -> float:
    low = high = np.float32(0)
    for point in range(count):
        if ball[3, point] < (_CLUSTER_RADIUS * spacing) ** 2:
            low = min(low, ball[axis, point])
            high = max(high, ball[axis, point])
    return float(high - low)
