"""`fewpoint train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fewpoint.cli import options, terminal
from fewpoint.cli.research.episode_options import Data, DatasetName, Shots, Ways, Wiring
from fewpoint.cli.sections import Section
from fewpoint.cli.terminal import show, show_json

_METHODS = (
    "tfs3d-t, tfs3d-t*, taylorseg-pn, seg-pn or tfs3d-r; dgcnn, to pre-train an encoder; "
    "or from that, protonet, mpti, attmpti, dgcnn-quest or dgcnn-app."
)


def train(
    data: Data,
    method: Annotated[str, Option(metavar="NAME", help=_METHODS)],
    out: Annotated[Path, Option("-o", "--out", metavar="WEIGHTS", help="The weights file to write.")],
    dataset: DatasetName = None,
    fold: Annotated[int, Option(min=0, metavar="F", help="The fold whose classes are kept out of training.")] = 0,
    encoder: Annotated[
        Path | None,
        Option(metavar="FILE", help="For a baseline: the weights of dgcnn.", rich_help_panel=Section.TRAINING),
    ] = None,
    steps: Annotated[
        int | None,
        Option(
            min=1,
            max=10**7,
            metavar="N",
            help="Training steps; by default as many as the papers take.",
            rich_help_panel=Section.TRAINING,
        ),
    ] = None,
    protocol: Annotated[str, Option(metavar="NAME", help="fair or published.")] = "fair",
    wiring: Wiring = None,
    ways: Ways = 2,
    shots: Shots = 1,
    rate: Annotated[
        float, Option(metavar="R", help="The first learning rate.", rich_help_panel=Section.TRAINING)
    ] = 0.001,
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
    from fewpoint.methods.networks.config import ENCODER

    terminal.announce_compiling()
    chosen = options.parse_settings(settings)
    if wiring:
        chosen["wiring"] = wiring
    setup = Setup(ways=ways, shots=shots, fold=fold, protocol=protocol, seed=seed)
    blocks = Dataset(data, dataset)
    trainer: training.Trainer | training.Pretrainer
    if method == ENCODER and encoder is None:
        trainer = training.Pretrainer(blocks, setup, chosen, device, rate)
    else:
        trainer = training.Trainer(blocks, method, setup, chosen, device, rate, encoder)
    report = training.train(trainer, steps or trainer.usual_steps, out, overwrite)
    if as_json:
        return show_json(report)
    show(f"Trained on {', '.join(report['trained_on'])}. The loss is in {report['log']}.")
    return show(
        f"Wrote {out} from step {report['picked_step']:,}, with a held-back mIoU of {report['held_back_miou']:.1f}."
    )
