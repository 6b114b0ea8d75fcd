"""How a scan differs from the examples, and what is done about it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from fewpoint.cloud import COLOUR, Cloud
from fewpoint.errors import InputError
from fewpoint.model import profile
from fewpoint.model.profile import Curve, Profile
from fewpoint.spatial import noise
from fewpoint.spatial.overview import Overview
from fewpoint.spatial.spacing import Spacing

_FEWEST_POINTS = 1000  # a smaller scan is too little to judge by
_OTHER_UNIT = 30  # times the examples' spacing. Centimetres are 100 times metres, and densities differ too.
_ALIKE_SPACING = 0.38  # octaves
_MOST_SPARSENESS = 3
# A match has failed if that quantile of the strata still shows that shift. Colour can go wrong in more ways.
_MATCHED, _COLOUR_MATCHED = (0.5, 0.2), (0.75, 0.15)
_STATE_THE_UNIT = "state the unit with {} m, cm, mm, ft or degrees (in Python, Cloud.with_unit)"


@dataclass(frozen=True)
class Conditions:
    """What holds for every tile of one scan."""

    attributes: tuple[str, ...]  # that the method may read
    white: int
    spacing: Spacing
    n_points: int
    lacking: tuple[str, ...] = ()  # attributes of the examples that the scan does not have
    matched: tuple[str, ...] = ()  # attributes that had shifted, and are brought back by `curves`
    dropped: tuple[str, ...] = ()  # attributes that had shifted beyond repair
    curves: dict[str, Curve] = field(default_factory=dict)

    @property
    def has_other_attributes(self) -> bool:
        """Whether the scan differs from the examples in a way that its features no longer show."""
        return bool(self.lacking or self.matched or self.dropped)

    @property
    def known_spacing(self) -> Spacing | None:
        """None if the scan is too small to tell."""
        return self.spacing if self.n_points >= noise.FEWEST_POINTS else None

    def corrected(self, name: str, values: np.ndarray) -> np.ndarray:
        """A field's values as the examples' sensor would have given them."""
        if name not in self.curves:
            return values
        scale = self.white if name in COLOUR and "colour" in self.matched else 1
        return (np.interp(values / scale, *self.curves[name]) * scale).astype(np.float32)

    def notes(self) -> list[str]:
        """What the user should know, in words that follow the name of a scan."""
        notes = [f"lacks the examples' {name}, so it is segmented on what they share" for name in self.lacking]
        notes += [f"has other {name} than the examples, which is matched to theirs" for name in self.matched]
        notes += [f"has other {name} than the examples, which is therefore not used" for name in self.dropped]
        return notes


def conditions_of_example(overview: Overview, attributes: Sequence[str]) -> Conditions:
    return Conditions(overview.varying(attributes), overview.white, overview.spacing, overview.n_points)


def compare(overview: Overview, attributes: Sequence[str], examples: Sequence[Profile]) -> Conditions:
    """The conditions of a scan, for a model that learned from those attributes of those examples."""
    present = overview.varying(attributes)
    matched, dropped = [], []
    curves: dict[str, Curve] = {}
    if examples and overview.n_points >= _FEWEST_POINTS:
        scan = Profile.of(overview, present)
        for attribute in present:
            example = _example_to_match(scan, examples, attribute)
            if example is None:
                continue
            repair = profile.matching_curves(scan, example, attribute)
            quantile, limit = _COLOUR_MATCHED if attribute == "colour" else _MATCHED
            if profile.shift(scan.after(repair), example, attribute, quantile) < limit:
                matched.append(attribute)
                curves |= repair
            else:
                dropped.append(attribute)
    return Conditions(
        attributes=tuple(name for name in present if name not in dropped),
        white=overview.white,
        spacing=overview.spacing,
        n_points=overview.n_points,
        lacking=tuple(name for name in attributes if name not in present),
        matched=tuple(matched),
        dropped=tuple(dropped),
        curves=curves,
    )


def sparseness(spacing: float, example_spacings: Collection[float]) -> float:
    """How many octaves wider a scan's spacing is than that of the example nearest to it, in steps of a half."""
    octaves = min((np.log2(spacing / each) for each in example_spacings), key=abs, default=0.0)
    if abs(octaves) < _ALIKE_SPACING:
        return 0.0
    return float(np.clip(np.rint(2 * octaves) / 2, -_MOST_SPARSENESS, _MOST_SPARSENESS))


def check_unit(overview: Overview, example_spacing: float, has_unit: bool, allowance: float = 1) -> None:
    """Refuse a scan whose spacing shows that it is not in the examples' unit. If it has one, theirs is in doubt."""
    if overview.n_points < _FEWEST_POINTS:
        return
    spacing = overview.spacing.even
    if overview.plan_spacing * _OTHER_UNIT < example_spacing:  # so crowded that its sample is far thinner than it is
        spacing = min(spacing, overview.plan_spacing)
    spacings = f"its points are {spacing:.3g} apart, and those of the examples {example_spacing:.3g}"
    advice = _STATE_THE_UNIT.format("the examples' --example-unit, or fit's --unit:" if has_unit else "--unit")
    if not has_unit and _is_in_degrees(overview.sample):
        raise InputError(f"{spacings}, and x and y seem to be degrees: {advice}")
    if abs(np.log(spacing / example_spacing)) > np.log(_OTHER_UNIT * allowance):
        raise InputError(f"{spacings}, so their units seem to differ: {advice}")


def check_not_in_degrees(example: Cloud, option: str = "--unit") -> None:
    if len(example) >= _FEWEST_POINTS and _is_in_degrees(example):
        raise InputError(f"x and y seem to be degrees, and z not: {_STATE_THE_UNIT.format(option)}")


def _is_in_degrees(cloud: Cloud) -> bool:
    """Longitude and latitude beside heights in metres look like a needle, hundreds of times as tall as it is wide."""
    low, high = np.quantile(cloud.xyz[:: len(cloud) // 500 + 1], [0.02, 0.98], axis=0)
    width, depth, height = high - low
    on_the_globe = (np.abs([low[:2], high[:2]]) <= [360, 90]).all()
    return bool(on_the_globe and min(width, depth) > 0 and max(width, depth) < min(1, height / 200))


def _example_to_match(scan: Profile, examples: Sequence[Profile], attribute: str) -> Profile | None:
    """The example that is most like the scan in an attribute, if the scan is plainly unlike all of them."""
    if attribute == "returns" or not all(profile.may_have_shifted(scan, each, attribute) for each in examples):
        return None
    shifts = [profile.shift(scan, each, attribute) for each in examples]
    return examples[int(np.argmin(shifts))] if min(shifts) >= profile.PLAIN_SHIFT else None
