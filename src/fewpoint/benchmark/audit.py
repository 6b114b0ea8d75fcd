"""Finding out how much of a score comes from the published protocol's leaks."""

from dataclasses import dataclass

import numpy as np

from fewpoint.benchmark.datasets import Dataset
from fewpoint.benchmark.episodes import Setup, Task
from fewpoint.benchmark.evaluation import Model, Trial, bootstrap, interval, mean_iou
from fewpoint.benchmark.sampling import PROTOCOLS

_LEAST_GAIN = 2.0  # points of mIoU that a leak must be worth to count as used
_LEAKS = {
    "slot": "which slot a query is in",
    "order": "the order of the points",
    "density": "the class being drawn more densely",
}


@dataclass(frozen=True)
class Leak:
    """What one leak is worth to a model."""

    gain: float  # points of mIoU that the model loses when only this leak is closed
    ci95: tuple[float, float]
    used: bool


@dataclass(frozen=True)
class Audit:
    """What `audit` found.

    Attributes
    ----------
    scores : dict of str to float
        The mIoU in percent under each variant of the published protocol.
    leaks : dict of str to Leak
        For "slot", "order" and "density": the `gain` in points of mIoU, its interval `ci95`, and whether it is `used`.
    verdict : str
        The finding in words.
    """

    scores: dict[str, float]
    leaks: dict[str, Leak]
    verdict: str


class SlotGuess:
    """Looks at nothing: all of the query in slot i is class i."""

    def predict(self, task: Task) -> list[np.ndarray]:
        return [np.full(len(query.xyz), slot + 1) for slot, query in enumerate(task.queries)]


def audit(model: Model, data: Dataset, setup: Setup | None = None) -> Audit:
    """Find out how much of a model's score comes from the published protocol's leaks.

    It runs the same episodes under that protocol, and then with one thing changed at a time.

    Parameters
    ----------
    model : Model
    data : Dataset
    setup : Setup, optional
        Its protocol is not used.

    Returns
    -------
    Audit

    Examples
    --------
    >>> audit(SlotGuess(), Dataset("blocks", "s3dis"), Setup(episodes=2)).leaks["slot"].used
    True
    """
    trial = Trial(data, setup or Setup())
    published = PROTOCOLS["published"]
    trial.refuse_if_trained(model)
    plain, reweighted, _ = trial.run(model, published)
    tallies = {
        "published": plain,
        "slots changed": trial.run(model, published._replace(slots="moved")).plain,
        "points in label order": trial.run(model, published._replace(label_order=True)).plain,
        # A denser class raises even a blind model's IoU, so the model's own use of density is measured against this.
        "published, scored as if uniform": reweighted,
        "uniform density": trial.run(model, published._replace(points="uniform")).plain,
        "fair": trial.run(model, PROTOCOLS["fair"]).plain,
        "guess from the slot, no model": trial.run(SlotGuess(), published).plain,
    }
    scores = {name: mean_iou(each) for name, each in tallies.items()}

    def leak(leaky: str, closed: str) -> Leak:
        gain = scores[leaky] - scores[closed]
        low, high = interval(bootstrap(tallies[leaky]) - bootstrap(tallies[closed]))
        return Leak(gain, (low, high), used=gain >= _LEAST_GAIN and low > 0)

    leaks = {
        "slot": leak("published", "slots changed"),
        "order": leak("points in label order", "published"),
        "density": leak("published, scored as if uniform", "uniform density"),
    }
    return Audit(scores, leaks, _verdict(scores, leaks))


def _verdict(scores: dict[str, float], leaks: dict[str, Leak]) -> str:
    used = [f"{_LEAKS[name]} ({each.gain:.1f} points)" for name, each in leaks.items() if each.used]
    finding = f"This model leans on {' and on '.join(used)}." if used else "This model uses none of the three leaks."
    if (inflation := scores["published"] - scores["published, scored as if uniform"]) >= _LEAST_GAIN:
        finding += f" Denser classes also raise any model's IoU, and this one's by {inflation:.1f}."
    return f"{finding} Its fair score is {scores['fair']:.1f}, against {scores['published']:.1f} as published."
