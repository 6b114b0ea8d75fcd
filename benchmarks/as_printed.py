"""From the released code to the printed equations, a difference a row: `python as_printed.py BLOCKS [EPISODES]`."""

import sys
import warnings

from common import heading, row

from fewpoint.benchmark import Dataset, Setup, evaluate, load_model
from fewpoint.methods.networks.config import network_of

METHODS = "tfs3d", "taylorseg-nn"
DIFFERENCES = (
    "xyz_weight",
    "distance_power",
    "theta",
    "delta",
    "colour_at_level0",
    "colour_term",
    "edges",
    "taylor_term",
)


def score(method, settings, data, episodes):
    """The mean of both folds."""
    model = load_model(method, settings=settings)
    setups = (Setup(fold=fold, protocol="published", episodes=episodes) for fold in (0, 1))
    return f"{sum(evaluate(model, data, setup).miou for setup in setups) / 2:.1f}"


def main(blocks, episodes=4):
    warnings.simplefilter("ignore")
    data, so_far = Dataset(blocks, "s3dis"), {method: {} for method in METHODS}
    heading("with also", *METHODS)
    row("as released", *(score(method, {}, data, int(episodes)) for method in METHODS))
    for name in DIFFERENCES:
        scores = []
        for method, settings in so_far.items():
            released, printed = (getattr(network_of(method, {"form": form}), name) for form in ("released", "paper"))
            settings[name] = printed
            scores.append(score(method, settings, data, int(episodes)) if printed != released else "")
        row(name, *scores)


if __name__ == "__main__":
    main(*sys.argv[1:])
