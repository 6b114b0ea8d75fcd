"""What raw scans cost, beyond `harsh.py`: `python raw_scans.py noise|terrain|roofs|familiarity|shifts|static|tiles`."""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from common import FEWPOINT, SHARED, heading, load_shared, row
from scipy.interpolate import LinearNDInterpolator
from sites import load_sites
from synthetic import static_scanner

import fewpoint
from fewpoint import Cloud, Segmenter, demo

FIELDS = "intensity", "return_number", "number_of_returns"


def mean_iou(labels, truth):
    labels, truth = labels[truth >= 0], truth[truth >= 0]
    return 100 * np.mean([(labels[truth == c] == c).sum() / ((labels == c) | (truth == c)).sum() for c in set(truth)])


def strays_of(xyz, share, sign, seed=0):
    table = {"xyz": xyz, "truth": np.zeros(len(xyz)), "dabs": np.zeros(len(xyz))}
    return load_shared("sites/harsh.py").strays(table, np.random.default_rng(seed), share, sign)["xyz"][len(xyz) :]


def noise(sites):
    """Real points that are called noise, over all of a site's scans; and strays that are found, in its first."""
    heading("site", "real points, %", "worst class, %", "low strays found, %", "high")
    figures = []
    for site in sites:
        truth = np.concatenate(site.truth)
        called = np.concatenate([fewpoint.find_noise(cloud.xyz) for cloud in site.clouds]) > 0
        by_class = [100 * called[truth == code].mean() for code in range(len(site.classes))]
        xyz = site.clouds[0].xyz
        found = [
            100 * (fewpoint.find_noise(np.r_[xyz, strays_of(xyz, share, sign)])[len(xyz) :] == code).mean()
            for share, sign, code in ((0.002, -1, 7), (0.005, 1, 18))
        ]
        figures.append([100 * called[truth >= 0].mean(), max(by_class), *found])
        worst = f"{max(by_class):.2f} ({site.classes[np.argmax(by_class)]})"
        row(site.name, f"{figures[-1][0]:.3f}", worst, *(f"{each:.1f}" for each in found))
    row("mean", *(f"{each:.3g}" for each in np.mean(figures, axis=0)))


def terrain(sites):
    """The main job on `suburb`, with 0.2% low strays and a tenth of missed returns, and no option."""
    (site,) = (each for each in sites if each.name == "suburb")
    codes = np.array([2, 3, 5, 6])
    heading("draw", *(f"tile {number}, RMSE in cm" for number in range(len(site.clouds))))
    for draw in range(3):
        with tempfile.TemporaryDirectory() as scratch:
            raw = Path(scratch, "raw")
            raw.mkdir()
            dabs = site.dabs(5, draw)[0]
            for number, cloud in enumerate(site.clouds):
                extra = np.r_[strays_of(cloud.xyz, 0.002, -1, draw), np.zeros((len(cloud) // 10, 3))]
                fields = {name: np.pad(cloud[name], (0, len(extra)), "wrap") for name in FIELDS}
                labels = np.where(dabs < 0, 0, codes[dabs]) if number == 0 else np.zeros(len(cloud), int)
                spoiled = Cloud(np.r_[cloud.xyz, extra].round(2), **fields).with_labels(np.pad(labels, (0, len(extra))))
                fewpoint.write(raw / f"{number}.laz", spoiled)
            line = *FEWPOINT, "segment", raw, "--examples", raw / "0.laz", "-o", Path(scratch, "out")
            subprocess.run(line, check=True, capture_output=True)
            results = [fewpoint.read(Path(scratch, "out", f"{number}.laz")) for number in range(len(site.clouds))]
        row(draw, *(f"{100 * terrain_error(*pair):.1f}" for pair in zip(results, site.clouds, strict=True)))


def terrain_error(result, truth):
    corner = truth.xyz.min(axis=0)
    grid = np.stack(np.meshgrid(*[np.arange(0.25, 50, 0.5)] * 2), axis=-1)
    grounds = (cloud.xyz[cloud.labels == 2] - corner for cloud in (result, truth))
    got, expected = (LinearNDInterpolator(xyz[:, :2], xyz[:, 2])(grid) for xyz in grounds)
    return np.sqrt(np.nanmean((got - expected) ** 2))


def roofs(sites):
    """A flat roof in the middle of `town`, which is laid out three times each way; and `town` on a hillside."""
    (site,) = (each for each in sites if each.name == "town")
    model = Segmenter().fit(site.clouds[0], site.dabs(5, 0)[0])
    ground, building = (site.classes.index(name) for name in ("ground", "building"))
    town, rng = site.clouds[1], np.random.default_rng(0)
    size = np.ptp(town.xyz, axis=0) * [1, 1, 0]
    paved = town.select((site.truth[1] == building) & (town["number_of_returns"] == 1))
    heading("scan", "roof, m", "above the ground, m", "as building, %", "as ground, %")
    for copies, side, height in ((1, 60, 4), (1, 120, 9), (3, 200, 6), (3, 300, 9), (3, 300, 20)):
        xyz = np.concatenate([town.xyz + size * [x, y, 0] for x in range(copies) for y in range(copies)])
        middle = (xyz.min(axis=0) + xyz.max(axis=0)) / 2
        kept = (np.abs(xyz - middle)[:, :2] > side / 2).any(axis=1)
        n_roof = 10 * side**2
        roof = np.c_[middle[:2] + side * (rng.random((n_roof, 2)) - 0.5), rng.normal(height + 0.5, 0.02, n_roof)]
        like = rng.integers(len(paved), size=n_roof)
        fields = {name: np.r_[np.tile(town[name], copies**2)[kept], paved[name][like]] for name in FIELDS}
        labels = model.predict(Cloud(np.r_[xyz[kept], roof], **fields))[-n_roof:]
        row(f"{copies} x {copies}", side, height, *(f"{100 * (labels == c).mean():.1f}" for c in (building, ground)))
    heading("relief", "true ground that is labelled so, %")
    x, y, _ = (town.xyz - town.xyz.mean(axis=0)).T
    reliefs = {
        "none": 0 * x,
        "a slope of 35 degrees": 0.7 * x,
        "a hill with sides of 40 degrees": -0.84 * np.hypot(np.hypot(x, y), 20),
        "a plateau 12 m high, with sides of 35 degrees": np.clip(0.7 * (70 - np.hypot(x, y)), 0, 12),
    }
    for name, relief in reliefs.items():
        raised = Cloud(town.xyz + np.outer(relief, [0, 0, 1]), **{field: town[field] for field in FIELDS})
        row(name, f"{100 * (model.predict(raised)[site.truth[1] == ground] == ground).mean():.1f}")


def familiarity(sites):
    """The unfamiliar share of each site's first scan under each site's model; on the diagonal, of its worst scan."""
    heading("model", *(site.name for site in sites))
    for site in sites:
        model = Segmenter().fit(site.clouds[: site.examples], site.dabs(5, 0))

        def share(cloud, model=model):
            return 100 * (model.familiarity(cloud) < 0.5).mean()

        cells = []
        for other in sites:
            try:
                cells.append(
                    f"**{max(map(share, site.clouds)):.0f}**" if other is site else f"{share(other.clouds[0]):.0f}"
                )
            except fewpoint.InputError:
                cells.append("refused")
        row(site.name, *cells)


def shifts(sites):
    """The change in mean IoU when a scan's colour or intensity is not that of its example, and with neither."""
    of_colour = {
        "darker": lambda rgb: 0.6 * rgb,
        "tinted": lambda rgb: rgb * [0.85, 1, 1.15],
        "hazy": lambda rgb: 0.6 * rgb + [0.3, 0.3, 0.4],
        "red and blue swapped": lambda rgb: rgb[:, ::-1],
        "grey": lambda rgb: rgb[:, [1, 1, 1]],
    }
    of_intensity = {"halved": lambda i: i / 2, "times 16": lambda i: 16 * i, "inverted": lambda i: i.max() - i}
    heading("site", "change", "mean IoU", "familiarity")
    for site in sites:
        cloud, truth, dabs = site.clouds[0], site.truth[0], site.dabs(5, 0)[0]
        if len(set(dabs)) < 3 or site.name not in ("flat", "office", "facade", "offroad", "dike"):
            continue
        model = Segmenter().fit(cloud, dabs)
        if (rgb := cloud.colour()) is not None:
            changed = {name: Cloud(cloud.xyz, np.clip(change(rgb), 0, 1)) for name, change in of_colour.items()}
            changed["none at all"] = Cloud(cloud.xyz)
        else:
            intensity = cloud["intensity"].astype(float)
            changed = {name: cloud.with_field("intensity", change(intensity)) for name, change in of_intensity.items()}
            changed["none at all"] = cloud.with_field("intensity", 0 * intensity)
        clean = mean_iou(model.predict(cloud), truth)
        for name, other in changed.items():
            loss = mean_iou(model.predict(other), truth) - clean
            row(site.name, name, f"{loss:+.1f}", f"{model.familiarity(other).mean():.2f}")


def static(sites):
    """A ray-cast static scan, against the same thinned to a point in 5 cm. Both have the same painted spots."""
    heading("step, degrees", "points", "as scanned", "thinned")
    for step in (0.2, 0.1):
        xyz, truth = static_scanner(step)
        keys = np.floor(xyz / 0.05).astype(np.int64) @ [1 << 32, 1 << 16, 1]
        _, first, back = np.unique(keys, return_index=True, return_inverse=True)
        models, scores = (Segmenter(), Segmenter()), []
        for draw in range(8):
            dabs = demo.dabs(xyz[first], truth[first], 5, draw)
            whole = models[0].fit(xyz, dabs[back]).predict(xyz)
            thinned = models[1].fit(xyz[first], dabs).predict(xyz[first])[back]
            scores.append([mean_iou(whole, truth), mean_iou(thinned, truth)])
        row(step, f"{len(xyz):,}", *(f"{each:.1f}" for each in np.mean(scores, axis=0)))


def tiles(sites):
    """The labels that tiles of 40,000 points share with a whole run, on a scan with strays."""
    heading("site", "the same, %")
    for site in sites:
        xyz = site.clouds[0].xyz
        raw = np.r_[xyz, strays_of(xyz, 0.002, -1), strays_of(xyz, 0.002, 1)]
        model = Segmenter().fit(raw, np.pad(site.dabs(5, 0)[0], (0, len(raw) - len(xyz)), constant_values=-1))
        whole = model.predict(raw)
        model.whole_points = 40_000
        row(site.name, f"{100 * (model.predict(raw) == whole).mean():.3f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", fewpoint.FewpointWarning)
    loaded = list(load_sites()) if SHARED.is_dir() else []
    parts = {part.__name__: part for part in (noise, terrain, roofs, familiarity, shifts, static, tiles)}
    for name in sys.argv[1:] or parts:
        parts[name](loaded)
