"""A training run: its steps, its checkpoints, its log, and the choice of the best weights."""

import dataclasses
import math
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewpoint._utils import progress
from fewpoint.errors import FileError, InputError, warn
from fewpoint.io import archive, files
from fewpoint.methods.interface import prefixed, section
from fewpoint.methods.networks.config import WITH_WEIGHTS, network_of
from fewpoint.methods.networks.trained import weights
from fewpoint.training.learner import Learner

_LOSS, _SCORE = 0, 1  # the columns of the history. Only a step with a checkpoint has a held-back score.

_CHECKPOINTS = 8  # in a run, unless that would put them outside these bounds
_FEWEST_STEPS_BETWEEN = 10
_MOST_STEPS_BETWEEN = 1000


class _Progress(NamedTuple):
    """How far a run has come."""

    history: np.ndarray  # steps so far x 2
    best: archive.Arrays  # the weights with the best held-back score


def train(trainer: Learner, steps: int, out: Path, overwrite: bool = False, every: int | None = None) -> dict[str, Any]:
    """Train a network, and write the weights that score best on the held-back blocks.

    Each step's loss goes to OUT.csv. If the run is killed, the same call resumes from OUT.checkpoint.

    Parameters
    ----------
    trainer : Trainer or Pretrainer
    steps : int
        Of one episode each, or of one batch in pre-training. The papers take the trainer's `usual_steps`.
    out : Path
        The weights file to write.
    overwrite : bool, default False
        Whether to replace files that are there, and a checkpoint of another run.
    every : int, optional
        The steps between checkpoints: by default an eighth of the run, held between 10 and 1,000.

    Returns
    -------
    dict
        The paths `weights` and `log`, the class names `trained_on`, `steps`, the `picked_step` counted from 1, and its
        `held_back_miou` in percent. `seconds` is the time of all the steps, judged from those of this call.

    Examples
    --------
    >>> from fewpoint.benchmark import Dataset, Setup
    >>> from fewpoint.training import Trainer
    >>> trainer = Trainer(Dataset("blocks", "s3dis"), "tfs3d-t", Setup(), {"d": 1})
    >>> train(trainer, 2, Path("quest.weights"))["picked_step"]
    2
    """
    checkpoint = out.with_name(f"{out.name}.checkpoint")
    log = out.with_name(f"{out.name}.csv")
    every = every or min(max(steps // _CHECKPOINTS, _FEWEST_STEPS_BETWEEN), _MOST_STEPS_BETWEEN)
    identity = trainer.identity()
    files.check_writable(out, overwrite)

    so_far = _resume(trainer, checkpoint, identity, steps, overwrite)
    if so_far is None:
        files.check_writable(log, overwrite)
        trainer.prepare()
        so_far = _Progress(np.empty((0, 2)), {})
    first_step = len(so_far.history)
    history = np.concatenate([so_far.history, np.full((steps - first_step, 2), np.nan)])
    best = so_far.best

    seconds = 0.0
    with progress.task("Training", steps - first_step) as advance:
        for step in range(first_step, steps):
            n_done = step + 1
            start = time.perf_counter()
            history[step, _LOSS] = trainer.step(step)
            seconds += time.perf_counter() - start
            _check_finite([history[step, _LOSS]], n_done, checkpoint)
            if n_done % every == 0 or n_done == steps:
                state = trainer.state()
                _check_finite(list(state.values()), n_done, checkpoint)
                history[step, _SCORE] = trainer.held_back_score()
                if np.nanargmax(history[:, _SCORE]) == step:
                    best = weights.arrays_of(trainer.net)
                state |= {"history": history[:n_done]} | prefixed("best", best)
                archive.save(checkpoint, "checkpoint", identity, state, overwrite=True)
                _write_log(log, history[:n_done])
            advance(1)

    picked = int(np.nanargmax(history[:, _SCORE]))
    summary = {"steps": steps, "picked_step": picked + 1, "held_back_miou": float(history[picked, _SCORE])}
    _write_log(log, history)
    archive.save(out, "weights", identity | summary, best, overwrite)
    checkpoint.unlink()
    summary["seconds"] = seconds * steps / max(steps - first_step, 1)
    return {"weights": str(out), "log": str(log), "trained_on": identity["trained_on"], **summary}


def _resume(
    trainer: Learner, checkpoint: Path, identity: archive.Header, steps: int, overwrite: bool
) -> _Progress | None:
    """Restore the trainer from a checkpoint of the same run. None if the run must start afresh."""
    if not checkpoint.exists():
        return None
    header, arrays = archive.load(checkpoint, "checkpoint")
    # An earlier release stored fewer settings. Those that it lacked are as they are by default.
    if header["method"] in WITH_WEIGHTS:
        header["settings"] = dataclasses.asdict(network_of(header["method"], header["settings"]))
    is_same_run = {name: header.get(name) for name in identity} == identity
    if is_same_run and len(arrays["history"]) <= steps:
        trainer.restore(arrays)
        warn(f"resuming from step {len(arrays['history']):,}")
        return _Progress(arrays["history"], section(arrays, "best"))
    if not overwrite:
        raise FileError(checkpoint, "left by a run with other options or data; repeat those, or pass --overwrite")
    return None


def _check_finite(arrays: list[np.ndarray], n_done: int, checkpoint: Path) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        kept = f"; the last good checkpoint stays in {checkpoint}" if checkpoint.exists() else ""
        raise InputError(f"the loss stopped being finite at step {n_done:,}: try a lower --rate{kept}")


def _write_log(path: Path, history: np.ndarray) -> None:
    lines = ["step,loss,held_back_miou\n"]
    for step, (loss, score) in enumerate(history, 1):
        shown_score = "" if math.isnan(score) else f"{score:.2f}"
        lines.append(f"{step},{loss:.6f},{shown_score}\n")
    files.write_bytes(path, "".join(lines).encode(), overwrite=True)
