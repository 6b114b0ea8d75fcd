"""A training-free network as a method for whole scans. There is no background class, and so no floor."""

from collections.abc import Mapping, Sequence

import numpy as np

from fewpoint import parallel, progress
from fewpoint.cloud import Cloud
from fewpoint.columns import column_side, cut_blocks
from fewpoint.errors import warn
from fewpoint.method import Beliefs, section
from fewpoint.networks.config import Network
from fewpoint.networks.encoder import Blocks, Encoder
from fewpoint.networks.features import Features
from fewpoint.networks.levels import draw
from fewpoint.networks.prototypes import class_sums, log_scores


class FreeNetwork:
    def __init__(self, config: Network, seed: int) -> None:
        self.config, self.seed = config, seed

    def fit(self, clouds: Sequence[Cloud], labels: Sequence[np.ndarray], classes: int) -> None:
        self.encoder = Encoder(self.config, draw(self.config, self.seed))
        self.side = column_side([cloud.xyz for cloud in clouds])
        colours = [cloud.colour() if self.config.colour else None for cloud in clouds]
        # Prototypes without colour are always made, for the scans that will turn out to have none.
        looks = ["plain"] if any(colour is None for colour in colours) else ["plain", "colour"]
        jobs = [
            (scan, block, look)
            for scan, cloud in enumerate(clouds)
            for block in cut_blocks(cloud.xyz, self.side, self.seed)
            if labels[scan][block].max() >= 0
            for look in looks
        ]

        def sums(job: tuple[int, np.ndarray, str]) -> dict[str, np.ndarray]:
            scan, block, look = job
            features = self._encode(clouds[scan], colours[scan] if look == "colour" else None, block)
            membership = (labels[scan][block][None, :, None] == np.arange(classes)).astype(np.float32)
            return {f"{look}.{branch}": class_sums(each, branch, membership)[0] for branch, each in features.items()}

        self.prototypes: dict[str, np.ndarray] = {}
        with progress.task("Learning", len(jobs)) as advance:
            for part in parallel.imap(sums, jobs):
                self.prototypes |= {name: self.prototypes.get(name, 0) + values for name, values in part.items()}
                advance(1)

    def believe(self, cloud: Cloud) -> Beliefs:
        knows_colour = any(name.startswith("colour") for name in self.prototypes)
        colour = cloud.colour() if knows_colour else None
        if knows_colour and colour is None:
            warn("the scan lacks the examples' colour, so it is segmented without")
        look = "plain" if colour is None else "colour"
        prototypes = {branch: self.prototypes[f"{look}.{branch}"] for branch in self.config.branches}

        def probabilities(block: np.ndarray) -> np.ndarray:
            scores = log_scores(self.config, self._encode(cloud, colour, block), prototypes)[0]
            odds = np.exp(scores - scores.max(axis=1, keepdims=True))
            return odds / odds.sum(axis=1, keepdims=True)

        blocks = cut_blocks(cloud.xyz, self.side, self.seed)
        result = np.empty((len(cloud), len(next(iter(prototypes.values())))), np.float32)
        with progress.task("Labelling", len(cloud)) as advance:
            for block, values in zip(blocks, parallel.imap(probabilities, blocks), strict=True):
                result[block] = values
                advance(len(block))
        return Beliefs(result, np.arange(len(cloud)))

    def state(self) -> dict[str, np.ndarray]:
        draws = {f"draws.{name}": values for name, values in self.encoder.draws.items()}
        return {"side": np.array(self.side), **draws, **{f"prototypes.{k}": v for k, v in self.prototypes.items()}}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.side, self.prototypes = float(state["side"]), section(state, "prototypes")
        self.encoder = Encoder(self.config, section(state, "draws"))

    def _encode(self, cloud: Cloud, colour: np.ndarray | None, block: np.ndarray) -> dict[str, Features]:
        # A column is made one unit wide, like the metre of the networks' own blocks.
        blocks = Blocks.of(cloud.xyz[block][None] / self.side, None if colour is None else colour[block][None])
        return {branch: self.encoder(blocks, branch) for branch in self.config.branches}
