"""The one way in which a result is put into a scan's points, for `segment` and for the labeller."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewpoint.cloud import LABELS, UNLABELLED, Cloud, spelling
from fewpoint.io import formats
from fewpoint.labels import policy
from fewpoint.labels.classes import ASPRS, HIGH_NOISE, LOW_NOISE, standard_code
from fewpoint.labels.legend import Legend, is_same_name

CONFIDENCE = "confidence"
HEIGHT = "HeightAboveGround"  # as PDAL names it


class Result(NamedTuple):
    """What is to change in some points."""

    points: np.ndarray  # a mask
    codes: np.ndarray  # for each of those points, or -1 for no class
    noise: np.ndarray | None = None  # for each of them: 0, or the ASPRS class of a stray

    def over(self, others: np.ndarray, codes: np.ndarray) -> "Result":
        """With more points, as a mask. `codes` has one for every point, and counts where this result has none."""
        points = self.points | others
        is_own = self.points[points]
        all_codes, noise = codes[points], np.zeros(len(is_own), np.uint8)
        all_codes[is_own] = self.codes
        noise[is_own] = 0 if self.noise is None else self.noise
        return Result(points, all_codes, noise)


class Destination(NamedTuple):
    scan: Path
    output: Path
    field: str
    legend: Legend

    def with_result(self, cloud: Cloud, stored: np.ndarray, blank: set[int], result: Result) -> Cloud:
        """The cloud with the result in its label field. `stored` is what that holds now, and `blank` means no class."""
        codes = result.codes
        if result.noise is not None and result.noise.any():
            before = stored[result.points]
            no_class = np.where(policy.has_class(before, blank), UNLABELLED, before)
            codes = np.where(result.noise, self._noise_codes(cloud, result.noise) if self.is_las else no_class, codes)
        labels = stored.copy()
        labels[result.points] = codes
        return self.with_names(cloud.with_field(self.field, self._as_stored(cloud, labels, result.points)))

    def with_names(self, cloud: Cloud) -> Cloud:
        """With the classes' names, for LAS. A file that implies or has them all already is left as it is."""
        own = cloud.class_names
        news = {
            code: name
            for code, name in self.legend.names.items()
            if not is_same_name(own.get(code, ASPRS.get(code, "")), name)
            and not (code in own and standard_code(name) == code)
        }
        if not news or not self.is_las:
            return cloud
        named = cloud.select(slice(None))
        named.class_names = {**self.legend.names, **own, **news}
        return named

    @property
    def is_las(self) -> bool:
        """Whether the labels become a LAS file's classification, which has classes for noise."""
        return formats.is_las(self.output) and spelling(self.field) == LABELS

    def _noise_codes(self, cloud: Cloud, noise: np.ndarray) -> np.ndarray:
        return np.where(noise == HIGH_NOISE, LOW_NOISE, noise) if policy.is_old_las(cloud) else noise

    def _as_stored(self, cloud: Cloud, labels: np.ndarray, changed: np.ndarray) -> np.ndarray:
        """Text that had names, or no labels at all, gets names. All else gets codes."""
        if not (formats.is_text(self.scan) and formats.is_text(self.output)):
            return labels
        if self.field in cloud and cloud[self.field].dtype == object:
            return np.where(changed, self.legend.decode(labels), cloud[self.field])
        had_none = self.field not in cloud or np.isnan(cloud[self.field]).all()
        return self.legend.decode(labels) if had_none and self.legend.names else labels
