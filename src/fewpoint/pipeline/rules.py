"""What `segment` may change, and into what. `docs/delivering.md` explains each option."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fewpoint.cloud import LABELS, Cloud
from fewpoint.errors import InputError
from fewpoint.io.formats.las.dimensions import WIDE_FORMATS
from fewpoint.labels import policy
from fewpoint.labels.classes import ASPRS, GROUND, NOISE, VEGETATION, title_of
from fewpoint.labels.legend import Legend
from fewpoint.labels.policy import LabelPolicy
from fewpoint.model.prediction import Detail
from fewpoint.pipeline import groups
from fewpoint.pipeline.corrections import Role, Settled

Classes = tuple[int | str, ...]  # codes or, until `for_model` has looked them up, names

_IN_THE_GROUND = (-0.5, 0.04)  # the heights of that, as shares of the top of low vegetation


@dataclass(frozen=True, kw_only=True)
class Options:
    """What `segment` does with a model. Options that contradict each other are refused at once."""

    field: str = LABELS
    policy: LabelPolicy = LabelPolicy()  # noqa: RUF009
    relabel: bool = False
    from_classes: Classes | None = None
    to_classes: Classes | None = None
    min_confidence: float = 0
    vegetation_heights: tuple[float, ...] | None = None  # in the scan's own unit
    height: bool = False
    confidence: bool = False
    point_format: int | None = None
    draws_plan: bool = False  # for the report
    context: str = "auto"
    unit: str | None = None
    names: Mapping[int, str] = dataclasses.field(default_factory=dict)  # of classes that the model may lack

    def __post_init__(self) -> None:
        if self.context not in groups.CHOICES:
            raise InputError(f"--context is one of {', '.join(groups.CHOICES)}, not {self.context!r}")
        if self.relabel and self.from_classes is not None:
            raise InputError("--relabel lets every point change, and --from only some: give one of them")
        if () in (self.from_classes, self.to_classes):
            raise InputError("--from and --to each need at least one class, or nothing could change")
        if not 0 <= self.min_confidence <= 1:
            raise InputError(f"--min-confidence is a probability from 0 to 1, not {self.min_confidence:g}")
        heights = self.vegetation_heights
        if heights is not None and not (len(heights) == 2 and 0 < heights[0] < heights[1] < math.inf):
            raise InputError("--vegetation-heights takes two rising heights above 0, as in 0.5,1.5")
        if self.point_format not in (None, *WIDE_FORMATS):
            raise InputError(f"--point-format is one of LAS 1.4's own, from 6 to 10, not {self.point_format}")

    @property
    def needs_heights(self) -> bool:
        return self.height or self.vegetation_heights is not None

    @property
    def detail(self) -> Detail:
        needs_confidence = self.confidence or self.min_confidence or self.draws_plan
        return Detail.CONFIDENCE if needs_confidence else Detail.ROUGH_FAMILIARITY

    def for_model(self, classes: Sequence[int], names: Mapping[int, str]) -> "Options":
        """With codes in place of names. Options that need a class which the model lacks are refused."""
        legend = Legend(names, classes)
        known = ", ".join(title_of(code, names) for code in classes)
        if self.vegetation_heights is not None and not set(VEGETATION) & set(classes):
            raise InputError(f"--vegetation-heights needs class 3, 4 or 5, and the model has {known}")
        from_codes = self.from_classes and tuple(_code("--from", each, legend) for each in self.from_classes)
        to_codes = self.to_classes and tuple(_code("--to", each, legend) for each in self.to_classes)
        for code in to_codes or ():
            if code not in (*self._possible_codes(classes), *NOISE):
                raise InputError(f"--to names class {code}, which the model lacks: it has {known}")
        options = dataclasses.replace(self, from_classes=from_codes, to_classes=to_codes)
        if self.vegetation_heights is not None and not set(VEGETATION) & set(options.codes_to_give(classes)):
            raise InputError("--vegetation-heights makes classes 3, 4 and 5, and --to allows none of them")
        return options

    def codes_to_give(self, classes: Sequence[int]) -> list[int]:
        """Those that a model with these classes may give, besides noise."""
        return [code for code in self._possible_codes(classes) if self.to_classes is None or code in self.to_classes]

    def names_to_write(self, names: Mapping[int, str]) -> dict[int, str]:
        """Vegetation that is parted by height has the standard names, whatever it was learned as."""
        return {
            **self.names,
            **names,
            **{code: ASPRS[code] for code in (VEGETATION if self.vegetation_heights else ())},
        }

    def may_change(
        self, cloud: Cloud, stored: np.ndarray, classes: Sequence[int], settled: Settled | None = None
    ) -> np.ndarray:
        """Which points may get another class, if they are usable. `settled` is what the labeller says of them."""
        if settled is not None:
            if not self.relabel and self.from_classes is None:
                return settled.roles == Role.OPEN
            return self.may_change(cloud, settled.codes, classes) & (settled.roles < Role.PAINTED)
        if self.relabel:
            return np.ones(len(cloud), bool)
        if self.from_classes is not None:
            return np.isin(np.maximum(stored, 0), self.from_classes)  # a point with no label is as LAS's 0
        return ~policy.has_class(stored, self.policy.blank_in_scan(policy.is_las(cloud), classes))

    def as_learned(self, codes: np.ndarray) -> np.ndarray:
        """The codes with all vegetation as one class, if that is to be parted by height."""
        return codes if self.vegetation_heights is None else np.where(_is_vegetation(codes), VEGETATION[-1], codes)

    def parted_by_height(self, codes: np.ndarray, heights: np.ndarray, classes: Sequence[int]) -> np.ndarray:
        """The codes with vegetation as low, medium or high. Where there is no ground to measure from, it is high.

        What the model took for vegetation, but lies in the ground's own surface, is ground if that may be given.
        """
        if self.vegetation_heights is None:
            return codes
        by_height = VEGETATION[0] + np.searchsorted(self.vegetation_heights, heights, "right")
        if GROUND in self.codes_to_give(classes):
            low, high = np.multiply(_IN_THE_GROUND, self.vegetation_heights[0])
            by_height[(heights > low) & (heights < high)] = GROUND
        return np.where(_is_vegetation(codes), by_height, codes)

    def accepts(self, codes: np.ndarray, noise: np.ndarray, confidence: np.ndarray) -> np.ndarray:
        """Which of the model's answers are given. The other points keep what they had."""
        accepted = (confidence >= self.min_confidence) | (noise > 0)
        if self.to_classes is not None:
            allowed = [*self.to_classes, *(NOISE if set(NOISE) & set(self.to_classes) else ())]
            accepted &= np.isin(np.where(noise, noise, codes), allowed)
        return accepted

    def _possible_codes(self, classes: Sequence[int]) -> list[int]:
        return sorted({*classes, *(VEGETATION if self.vegetation_heights else ())})


def _is_vegetation(codes: np.ndarray) -> np.ndarray:
    return (codes >= VEGETATION[0]) & (codes <= VEGETATION[-1])


def _code(option: str, name: int | str, legend: Legend) -> int:
    code = name if isinstance(name, int) else legend.known_code(name)
    if code is None:
        raise InputError(f"{option} names the class {name!r}, which is neither the model's nor a standard one")
    return max(code, 0)
