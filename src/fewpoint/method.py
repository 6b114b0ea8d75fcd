"""What every method offers to `Segmenter`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from fewpoint.cloud import Cloud


class Beliefs(NamedTuple):
    """Class probabilities, which nearby points may share."""

    probabilities: np.ndarray  # rows x classes, float32
    rows: np.ndarray  # the row of each point


class Method(Protocol):
    """Clouds arrive with finite positions and at least one point. Classes are numbered from 0; -1 is unlabelled."""

    config: Any

    def fit(self, clouds: Sequence[Cloud], labels: Sequence[np.ndarray], classes: int) -> None: ...

    def believe(self, cloud: Cloud) -> Beliefs: ...

    def state(self) -> dict[str, np.ndarray]:
        """All that `fit` learned and drew."""

    def restore(self, state: Mapping[str, np.ndarray]) -> None: ...


def section(state: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """The arrays named `prefix.name`, by name."""
    return {name.removeprefix(f"{prefix}."): array for name, array in state.items() if name.startswith(f"{prefix}.")}
