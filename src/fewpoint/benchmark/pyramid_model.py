"""The method `pyramid` as a model for episodes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fewpoint._utils import parallel
from fewpoint._utils.settings import configured
from fewpoint.benchmark.episodes import Task
from fewpoint.benchmark.sampling import Block
from fewpoint.cloud import Cloud
from fewpoint.methods import interface
from fewpoint.methods.pyramid.classifier.classifier import PyramidClassifier
from fewpoint.methods.pyramid.config import PyramidConfig
from fewpoint.methods.pyramid.features.extractor import PyramidExtractor
from fewpoint.spatial.attributes import varying
from fewpoint.spatial.tiles import Tile

# An episode's supports are other objects than its queries, so their colours and their class shares do not carry over.
_IN_EPISODES = {"emphasis": "objects", "priors": False, "refits": 0, "waves": 1024}
# One block says little of a site, and shows all of its object.
_IN_EPISODES |= {"bimodality": False, "ridge_alpha": 4, "bandwidth": 0.95, "smoothing": 12}


class PyramidModel:
    """Each episode's supports are the examples of a new model, with the background as one more class.

    Blocks are clean and all alike in density, and their colours differ by design. So nothing is set aside or matched.
    """

    thread_safe = True

    def __init__(self, settings: Mapping[str, object], seed: int) -> None:
        self.config = configured(PyramidConfig(), {**_IN_EPISODES, **settings})
        self.counts_dabs = "dabs" not in settings
        self.seed = seed

    def warm_up(self, task: Task) -> None:
        self.predict(task)

    def predict(self, task: Task) -> list[np.ndarray]:
        labels = [mask * (way + 1) for way, masks in enumerate(task.masks) for mask in masks]
        classes = np.unique(np.concatenate(labels))
        if len(classes) == 1:
            return [np.full(len(query.xyz), classes[0]) for query in task.queries]
        config = replace(self.config, dabs=task.shots) if self.counts_dabs else self.config
        extractor = PyramidExtractor()
        classifier = PyramidClassifier(config, self.seed)

        def features_of(tile: Tile) -> interface.Features:
            shared = tuple(name for name in tile.attributes if name in extractor.attributes)
            return extractor.extract_features(tile._replace(attributes=shared))

        def label(query: Block) -> np.ndarray:
            features = features_of(_as_tile(query))
            ((_, make_batch),) = features.batches
            probabilities = classifier.predict_proba(make_batch(), interface.Context(features.attributes))
            return classes[probabilities.argmax(axis=1)[features.row_of_point]]

        supports = [_as_tile(block) for way in task.supports for block in way]
        with parallel.threads():
            extractor.calibrate(supports)
            examples = (
                interface.LabelledTile(features_of(tile), np.searchsorted(classes, codes))
                for tile, codes in zip(supports, labels, strict=True)
            )
            classifier.fit(examples, len(classes))
            return [label(query) for query in task.queries]


def _as_tile(block: Block) -> Tile:
    cloud = Cloud(block.xyz, block.rgb)
    return Tile(cloud, varying(cloud, ["colour"]), cloud.white())
