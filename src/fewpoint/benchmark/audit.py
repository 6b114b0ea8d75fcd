"""Finding out how much of a score comes from the published protocol's leaks."""

from dataclasses import dataclass

import numpy as np

from fewpoint.benchmark.datasets import Dataset
from fewpoint.benchmark.episodes import PROTOCOLS, Setup, Task
from fewpoint.benchmark.evaluation import Model, Trial, interval, mean_iou, resampled

_MATERIAL = 2.0  # points of mIoU
_LEAKS = {
    "slot": "which slot a query is in",
    "order": "the order of the points",
    "density": "the class being drawn more densely",
}


@dataclass(frozen=True)
class Leak:
    gain: float  # points of mIoU that the model loses when only this leak is closed
    ci95: tuple[float, float]
    used: bool


@dataclass(frozen=True)
class Audit:
    scores: dict[str, float]
    leaks: dict[str, Leak]
    verdict: str


class SlotGuess:
    """Looks at nothing: all of the query in slot i is class i."""

    def predict(self, task: Task) -> list[np.ndarray]:
        return [np.full(len(query.xyz), slot + 1) for slot, query in enumerate(task.queries)]


def audit(model: Model, data: Dataset, setup: Setup | None = None) -> Audit:
    """The same episodes under `published`, and with one thing changed at a time. The setup's protocol is not used."""
    trial, published = Trial(data, setup or Setup()), PROTOCOLS["published"]
    trial.refuse_if_trained(model)
    plain, even, _ = trial.run(model, published)
    tallies = {
        "published": plain,
        "slots changed": trial.run(model, published._replace(slots="moved")).plain,
        "points in label order": trial.run(model, published._replace(label_order=True)).plain,
        # A denser class raises even a blind model's IoU, so the model's own use of density is measured against this.
        "published, scored as if uniform": even,
        "uniform density": trial.run(model, published._replace(points="uniform")).plain,
        "fair": trial.run(model, PROTOCOLS["fair"]).plain,
        "guess from the slot, no model": trial.run(SlotGuess(), published).plain,
    }
    scores = {name: mean_iou(each) for name, each in tallies.items()}

    def leak(open_: str, closed: str) -> Leak:
        gain, bounds = scores[open_] - scores[closed], interval(resampled(tallies[open_]) - resampled(tallies[closed]))
        return Leak(gain, bounds, gain >= _MATERIAL and bounds[0] > 0)

    leaks = {
        "slot": leak("published", "slots changed"),
        "order": leak("points in label order", "published"),
        "density": leak("published, scored as if uniform", "uniform density"),
    }
    used = [f"{_LEAKS[name]} ({each.gain:.1f} points)" for name, each in leaks.items() if each.used]
    finding = f"This model leans on {' and on '.join(used)}." if used else "This model uses none of the three leaks."
    if (inflation := scores["published"] - scores["published, scored as if uniform"]) >= _MATERIAL:
        finding += f" Denser classes also raise any model's IoU, and this one's by {inflation:.1f}."
    return Audit(
        scores,
        leaks,
        f"{finding} Its fair score is {scores['fair']:.1f}, against {scores['published']:.1f} as published.",
    )
