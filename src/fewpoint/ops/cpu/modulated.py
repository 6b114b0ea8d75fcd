"""TFS3D's level rule. Each edge's sines and cosines are made in registers and pooled at once."""

import numpy as np

from fewpoint.ops import Edges
from fewpoint.ops.cpu.edges import difference_scale, scaled_differences
from fewpoint.ops.simd import WIDTH, absolute, exp, kernel, load_some, maximum, sin_turns, splat, store_some


def pool_modulated(edges: Edges, position_waves: np.ndarray, colour_waves: np.ndarray, form: np.ndarray) -> np.ndarray:
    pooled = np.empty((*edges.centres.shape, 6 * len(position_waves)), np.float32)
    for block, out in enumerate(pooled):
        links, features = (edges.centres[block], edges.neighbours[block]), edges.features[block]
        offsets = scaled_differences(edges.position[block], *links)
        tints = np.zeros_like(offsets) if edges.colour is None else scaled_differences(edges.colour[block], *links)
        scale = difference_scale(features, *links)
        _pool(features, scale, *links, offsets, tints, position_waves, colour_waves, form, out)
    return pooled


def gelu(values: np.ndarray) -> np.ndarray:
    out = np.empty(values.shape, np.float32)
    _gelu(values.ravel(), out.ravel())
    return out


@kernel
def _pool(
    features: np.ndarray,
    scale: np.float32,
    centres: np.ndarray,
    neighbours: np.ndarray,
    offsets: np.ndarray,
    tints: np.ndarray,
    position_waves: np.ndarray,
    colour_waves: np.ndarray,
    form: np.ndarray,
    out: np.ndarray,
) -> None:
    waves, k = len(position_waves), neighbours.shape[1]
    (xx, xp, xc), (px, pp, pc), (cx, cp, cc) = form[0], form[1], form[2]
    for row in range(len(centres)):
        # Six runs of channels: the sines and the cosines of each axis. The first three meet df, the rest f[c].
        for run in range(6):
            axis, phase, source = run // 2, np.float32(0.25 * (run % 2)), run % 3 * waves
            for start in range(0, waves, WIDTH):
                left = waves - start
                position_wave = load_some(position_waves, start, left)
                colour_wave = load_some(colour_waves, start, left)
                centre = load_some(features, (centres[row], source + start), left)
                highest, summed = splat(-np.inf), splat(0)
                for edge in range(k):
                    x = centre
                    if run < 3:
                        x = (load_some(features, (neighbours[row, edge], source + start), left) - centre) * scale
                    p = sin_turns(position_wave * offsets[row, edge, axis] + phase)
                    c = sin_turns(colour_wave * tints[row, edge, axis] + phase)
                    y = x * (xx + p * xp + c * xc) + p * (px + p * pp + c * (pc + cp)) + c * (cx + c * cc)
                    highest = maximum(y, highest)
                    summed += y
                store_some(out, (row, run * waves + start), left, highest + summed * (1 / k))


@kernel
def _gelu(values: np.ndarray, out: np.ndarray) -> None:
    for start in range(0, len(values), WIDTH):
        x = load_some(values, start, len(values) - start)
        # Abramowitz and Stegun's 7.1.26 gives erfc to 2e-7.
        size = absolute(x)
        t = 1 / (1 + size * (0.3275911 * 0.5**0.5))
        series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
        store_some(out, start, len(values) - start, maximum(x, 0) - size * 0.5 * series * exp(x * x * -0.5))
