"""The depth of a scan's colour, and the colour of Gaussian splats."""

from collections.abc import Sequence

import numpy as np

BANDS = ("red", "green", "blue")
DEPTHS = (1, 255, 65535)  # the values that full colour can have. LAS files often hold 8 bits in their 16.

SPLAT_BANDS = ("f_dc_0", "f_dc_1", "f_dc_2")
_SPLAT_GAIN = 0.28209479177387814  # the spherical harmonic of degree 0

_SAMPLE_POINTS = 20_000
_ODD_SHARE = 0.25  # of the values may exceed a depth, and still be taken for faults


def of_splats(coefficients: np.ndarray) -> np.ndarray:
    """One band, from 0 to 1."""
    return np.clip(0.5 + _SPLAT_GAIN * coefficients, 0, 1)


def depth_votes(bands: Sequence[np.ndarray]) -> np.ndarray:
    """For each of DEPTHS, about how many values it is the least to hold. The votes of a scan's chunks add up."""
    votes = np.zeros(len(DEPTHS))
    for band in bands:
        stride = len(band) // _SAMPLE_POINTS + 1
        sample = band[::stride]
        # Programs give black or white to points without colour, in a depth of their own choice.
        telling = sample[(sample > 0) & ~np.isin(sample, DEPTHS)]
        if len(telling):
            votes += stride * np.bincount(np.searchsorted(DEPTHS[:-1], telling), minlength=len(DEPTHS))
        elif (brightest := np.fmax.reduce(band, initial=0)) > 0:
            votes[np.searchsorted(DEPTHS[:-1], brightest)] += 1
    return votes


def depth_of(votes: np.ndarray) -> int:
    """The value of full colour: the least depth that holds all but a few odd values."""
    held = np.cumsum(votes)
    return DEPTHS[int(np.argmax(held >= (1 - _ODD_SHARE) * held[-1]))]


def opponent_channels(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> tuple[np.ndarray, ...]:
    """Light, redness and yellowness, from bands that run to 1. A shadow changes the last two little."""
    light = (red + green + blue) / 3
    return light, (red - green) / (light + 0.1), ((red + green) / 2 - blue) / (light + 0.1)
