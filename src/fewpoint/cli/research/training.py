"""`fewpoint train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fewpoint.cli import options, terminal
from fewpoint.cli.research.episode_options import Data, DatasetName, Shots, Ways, Wiring
from fewpoint.cli.terminal import show, show_json


def train(
    data: Data,
    method: Annotated[str, Option(metavar="NAME", help="tfs3d-t, tfs3d-t*, taylorseg-pn, seg-pn or tfs3d-r.")],
    out: Annotated[Path, Option("-o", "--out", metavar="WEIGHTS", help="The weights file to write.")],
    dataset: DatasetName = None,
    fold: Annotated[int, Option(min=0, metavar="F", help="The fold whose classes are kept out of training.")] = 0,
    steps: Annotated[int, Option(min=1, max=10**7, metavar="N", help="Steps of one episode each.")] = 24_000,
    protocol: Annotated[str, Option(metavar="NAME", help="fair or published.")] = "fair",
    wiring: Wiring = None,
    ways: Ways = 2,
    shots: Shots = 1,
    rate: Annotated[float, Option(metavar="R", help="The first learning rate; it halves every 7,000 steps.")] = 0.001,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    device: options.Device = "cpu",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Train a network's weights. Run it again to resume."""
    from fewpoint._utils import extras

    extras.require("torch", "training")
    from fewpoint import training
    from fewpoint.benchmark import Dataset, Setup

    terminal.announce_compiling()
    chosen = options.parse_settings(settings)
    if wiring:
        chosen["wiring"] = wiring
    setup = Setup(ways=ways, shots=shots, fold=fold, protocol=protocol, seed=seed)
    trainer = training.Trainer(Dataset(data, dataset), method, setup, chosen, device, rate)
    report = training.train(trainer, steps, out, overwrite)
    if as_json:
        return show_json(report)
    show(f"Trained on {', '.join(report['trained_on'])}. The loss is in {report['log']}.")
    return show(
        f"Wrote {out} from step {report['picked_step']:,}, with a held-back mIoU of {report['held_back_miou']:.1f}."
    )
