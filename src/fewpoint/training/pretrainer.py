"""Pre-training DGCNN, by plain segmentation of the training classes and a background."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch.nn import functional

from fewpoint._utils import parallel
from fewpoint._utils.settings import configured
from fewpoint.benchmark.datasets import Dataset
from fewpoint.benchmark.episodes import Setup
from fewpoint.benchmark.network_models import stacked
from fewpoint.benchmark.sampling import PROTOCOLS, draw_block
from fewpoint.errors import FileError
from fewpoint.labels import metrics
from fewpoint.methods.networks.config import ENCODER, Dgcnn
from fewpoint.methods.networks.encoder import Blocks
from fewpoint.methods.networks.trained.dgcnn import DgcnnSegmenter
from fewpoint.training.learner import Learner

# As in the authors' code.
BLOCKS_A_BATCH = 16
_EPOCHS, _EPOCHS_TO_HALVE_RATE = 100, 50
_WEIGHT_DECAY = 1e-4

_MOST_VALIDATION_BLOCKS = 256


class Pretrainer(Learner):
    """The encoder that the baselines start from. `train` runs it, and a step is a batch of 16 blocks.

    Parameters
    ----------
    data : Dataset
    setup : Setup
        Its seed, and the fold whose test classes count as background.
    settings : mapping
        Changes to `k` and `colour`.
    device : str, default "cpu"
    rate : float, default 0.001
        Adam's first learning rate. It halves every 50 epochs.

    Examples
    --------
    >>> Pretrainer(Dataset("blocks", "s3dis"), Setup(fold=1), {}).usual_steps
    400
    """

    def __init__(
        self, data: Dataset, setup: Setup, settings: Mapping[str, object], device: str = "cpu", rate: float = 1e-3
    ) -> None:
        super().__init__(data, ENCODER, Setup(fold=setup.fold, seed=setup.seed), rate)
        self.classes = list(self.pools)
        self._blocks, held_back = (np.unique(np.concatenate([*each.values()])) for each in (self.pools, self.held_back))
        if not len(self._blocks) or not len(held_back):
            raise FileError(data.folder, "there are too few blocks to hold some back for picking the checkpoint")
        self._validation_blocks = held_back[:: math.ceil(len(held_back) / _MOST_VALIDATION_BLOCKS)]
        self._answer_of_class = np.zeros(len(data.spec.classes), np.int64)
        self._answer_of_class[self.classes] = np.arange(1, len(self.classes) + 1)

        self._steps_an_epoch = math.ceil(len(self._blocks) / BLOCKS_A_BATCH)
        self.usual_steps = _EPOCHS * self._steps_an_epoch
        self.steps_to_halve_rate = _EPOCHS_TO_HALVE_RATE * self._steps_an_epoch
        self.net = DgcnnSegmenter(configured(Dgcnn(), settings), len(self.classes) + 1, device)
        groups = [{"params": list(self.net.parameters()), "share": 1}]
        self.optimiser = torch.optim.Adam(groups, rate, weight_decay=_WEIGHT_DECAY, fused=True)

    @torch.no_grad()
    def held_back_score(self) -> float:
        self.net.eval()
        confusion = np.zeros((len(self.classes) + 1,) * 2)
        with parallel.threads():
            for span in parallel.spans(len(self._validation_blocks), BLOCKS_A_BATCH):
                blocks, truth = self._draw(self._validation_blocks[span], [self.setup.seed], augment=False)
                confusion += metrics.confusion(
                    truth, self.net(blocks).argmax(-1).flatten().cpu().numpy(), len(confusion)
                )
        return float(np.nanmean(metrics.iou(*metrics.overlaps(confusion))[1:]))

    def _loss(self, step: int) -> torch.Tensor:
        epoch, batch = divmod(step, self._steps_an_epoch)
        shuffled = np.random.default_rng([self.setup.seed, epoch]).permutation(self._blocks)
        chosen = np.array_split(shuffled, self._steps_an_epoch)[batch]
        blocks, truth = self._draw(chosen, [self.setup.seed, step, 1], augment=True)
        scores = self.net(blocks).flatten(0, 1)
        return functional.cross_entropy(scores, torch.as_tensor(truth, device=scores.device))

    def _draw(self, numbers: np.ndarray, seed: list[int], augment: bool) -> tuple[Blocks, np.ndarray]:
        drawn = [draw_block(self.data, number, 0, PROTOCOLS["fair"], seed, augment) for number in numbers.tolist()]
        truth = self._answer_of_class[np.concatenate([each.labels for each in drawn])]
        return stacked([each.block for each in drawn]), truth
