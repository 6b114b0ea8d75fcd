"""TFS3D's level rule. Each edge's sines and cosines are made in registers and pooled at once."""

import numpy as np

from fewpoint.ops import Edges
from fewpoint.ops.cpu.edges import difference_scale, scaled_differences
from fewpoint.ops.simd import WIDTH, absolute, exp, kernel, load_some, maximum, sin_turns, splat, store_some


def pool_modulated(
    edges: Edges, position_frequencies: np.ndarray, colour_frequencies: np.ndarray, form: np.ndarray
) -> np.ndarray:
    pooled = np.empty((*edges.centres.shape, 6 * len(position_frequencies)), np.float32)
    for block, out in enumerate(pooled):
        centres, neighbours = edges.centres[block], edges.neighbours[block]
        features = edges.features[block]
        offsets = scaled_differences(edges.position[block], centres, neighbours)
        if edges.colour is None:
            colour_offsets = np.zeros_like(offsets)
        else:
            colour_offsets = scaled_differences(edges.colour[block], centres, neighbours)
        scale = difference_scale(features, centres, neighbours)
        _pool(
            features,
            scale,
            centres,
            neighbours,
            offsets,
            colour_offsets,
            position_frequencies,
            colour_frequencies,
            form,
            out,
        )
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
    colour_offsets: np.ndarray,
    position_frequencies: np.ndarray,
    colour_frequencies: np.ndarray,
    form: np.ndarray,
    out: np.ndarray,
) -> None:
    n_frequencies = len(position_frequencies)
    k = neighbours.shape[1]
    xx, xp, xc = form[0]  # what x is multiplied by: 1, Ep and Ec
    px, pp, pc = form[1]
    cx, cp, cc = form[2]
    for row in range(len(centres)):
        # Six runs of channels: the sines and the cosines of each axis. The first three meet df, the rest f[c].
        for run in range(6):
            axis = run // 2
            phase = np.float32(0.25 * (run % 2))  # a cosine is a sine, a quarter turn on
            source = run % 3 * n_frequencies
            for start in range(0, n_frequencies, WIDTH):
                left = n_frequencies - start
                position_frequency = load_some(position_frequencies, start, left)
                colour_frequency = load_some(colour_frequencies, start, left)
                centre = load_some(features, (centres[row], source + start), left)
                highest, summed = splat(-np.inf), splat(0)
                for edge in range(k):
                    x = centre
                    if run < 3:
                        x = (load_some(features, (neighbours[row, edge], source + start), left) - centre) * scale
                    p = sin_turns(position_frequency * offsets[row, edge, axis] + phase)
                    c = sin_turns(colour_frequency * colour_offsets[row, edge, axis] + phase)
                    y = x * (xx + p * xp + c * xc) + p * (px + p * pp + c * (pc + cp)) + c * (cx + c * cc)
                    highest = maximum(y, highest)
                    summed += y
                store_some(out, (row, run * n_frequencies + start), left, highest + summed * (1 / k))


@kernel
def _gelu(values: np.ndarray, out: np.ndarray) -> None:
    for start in range(0, len(values), WIDTH):
        x = load_some(values, start, len(values) - start)
        # Abramowitz and Stegun's 7.1.26 gives erfc to 2e-7.
        size = absolute(x)
        t = 1 / (1 + size * (0.3275911 * 0.5**0.5))
        series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
        store_some(out, start, len(values) - start, maximum(x, 0) - size * 0.5 * series * exp(x * x * -0.5))
