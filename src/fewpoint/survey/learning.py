"""From example files to a fitted model."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fewpoint import formats
from fewpoint.cloud import UNLABELLED, Cloud, as_labels
from fewpoint.errors import blaming
from fewpoint.segmenter import Segmenter, check_classes
from fewpoint.survey import rules


class Examples:
    """Example files, read and checked. `classes` is known before the long work of `teach`."""

    def __init__(self, paths: Sequence[Path], field: str, unlabelled: list[int] | None) -> None:
        self.unlabelled = unlabelled
        self.clouds: list[Cloud] = []
        stored, candidates, others = [], Counter[int](), 0
        for path in paths:
            cloud = formats.read(path)
            cloud = cloud.select(rules.usable(cloud))
            with blaming(path):
                stored.append(as_labels(cloud[field], len(cloud)))
            usual, counts = rules.blank_candidates(rules.is_las(cloud)), rules.count_codes(stored[-1])
            candidates.update({code: counts[code] for code in usual})
            others += sum(count for code, count in counts.items() if code >= 0 and code not in usual)
            self.clouds.append(cloud)
        with blaming(", ".join(map(str, paths))):
            total = sum(map(len, stored))
            blank = rules.blank_in_examples(candidates, others, total) if unlabelled is None else set(unlabelled)
            self.labels = [np.where(rules.has_class(labels, blank), labels, UNLABELLED) for labels in stored]
            self.classes = np.unique(np.concatenate([labels[labels >= 0] for labels in self.labels]))
            check_classes(self.classes)

    def teach(self, model: Segmenter) -> Segmenter:
        model.unlabelled_codes = self.unlabelled
        return model.fit(self.clouds, self.labels)
