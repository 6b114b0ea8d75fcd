import json
import shutil

import numpy as np
import pytest
from scipy.spatial import KDTree

import fewpoint
from fewpoint import FewpointWarning, FileError, InputError, demo
from fewpoint.benchmark import Dataset, Setup, audit, evaluate, load_model
from fewpoint.benchmark.audit import SlotGuess
from fewpoint.benchmark.evaluation import Trial


@pytest.fixture(scope="module")
def data(blocks_folder):
    return Dataset(blocks_folder, "s3dis")


class ByColour:
    """Honest: each point alone goes to the nearest mean colour."""

    def predict(self, task):
        pairs = [(way[0].rgb, masks[0]) for way, masks in zip(task.supports, task.masks, strict=True)]
        means = [pairs[0][0][~pairs[0][1]].mean(0), *(rgb[mask].mean(0) for rgb, mask in pairs)]
        return [np.linalg.norm(query.rgb[:, None] - means, axis=2).argmin(1) for query in task.queries]


class BySlot(ByColour):
    def predict(self, task):
        return [(labels > 0) * (slot + 1) for slot, labels in enumerate(super().predict(task))]


class ByOrder(ByColour):
    def predict(self, task):
        return [
            (np.arange(len(labels)) < 1000) * np.bincount(labels[labels > 0], minlength=2).argmax()
            for labels in super().predict(task)
        ]


class ByDensity(ByColour):
    def predict(self, task):
        gaps = [KDTree(query.xyz).query(query.xyz, 24)[0][:, -1] for query in task.queries]
        ways = [np.bincount(labels[labels > 0], minlength=2).argmax() for labels in super().predict(task)]
        return [(gap < np.median(gap)) * way for gap, way in zip(gaps, ways, strict=True)]


@pytest.mark.parametrize(
    ("model", "used"), [(ByColour, []), (BySlot, ["slot"]), (ByOrder, ["order"]), (ByDensity, ["density"])]
)
def test_the_audit_names_the_leak_that_a_model_uses(model, used, data):
    report = audit(model(), data, Setup(episodes=3))
    assert [name for name, leak in report.leaks.items() if leak.used] == used
    assert ("none of the three" in report.verdict) == (not used)


def test_the_protocols_draw_as_defined(data):
    shares, own_slot = {}, {}
    for protocol in ("published", "fair", "dense"):
        trial = Trial(data, Setup(protocol=protocol, episodes=4, ways=3, shots=2))
        episodes = [trial.episode(plan) for plan in trial.plans]
        assert len(episodes) == 20 * 4
        assert all(len(np.unique(plan.blocks)) == 9 for plan in trial.plans)
        shares[protocol] = np.mean([(truth > 0).mean() for each in episodes for truth in each.truth])
        own_slot[protocol] = np.mean([each.truth[0].max() == 1 for each in episodes])
        assert (len(episodes[0].truth[0]) == 2048) == (protocol != "dense")
    assert shares == pytest.approx({"published": 0.3 * 1.7, "fair": 0.3, "dense": 0.3}, abs=0.01)
    assert own_slot == pytest.approx({"published": 1, "fair": 1 / 3, "dense": 1 / 3}, abs=0.15)


def test_the_score_sums_over_episodes_and_leaves_out_the_background(data):
    result = evaluate(SlotGuess(), data, Setup(protocol="published", episodes=5))
    assert result.miou == pytest.approx(51, abs=1)
    assert result.ci95[0] < result.miou < result.ci95[1]
    assert (result.episodes, sorted(result.iou)) == (75, data.spec.folds[0])


def test_a_scarce_class_is_named_and_left_out(data):
    with pytest.warns(FewpointWarning, match="fewer than 6 blocks: sofa"):
        result = evaluate(ByColour(), data, Setup(fold=1, shots=5, episodes=1))
    assert (result.left_out, result.episodes) == (["sofa"], 10)


def test_the_cache_changes_no_score(data):
    models = (load_model("tfs3d", settings={"d": 3}, cache_megabytes=size) for size in (0, 20, 2000))
    assert len({evaluate(model, data, Setup(episodes=3)).miou for model in models}) == 1


def test_every_ablation_changes_the_scores(data):
    trial = Trial(data, Setup(episodes=1))
    changes = "d=4 beta=9 spread=0.3 levels=2 colour=no colour_at_level0=yes colour_term=paper distance_power=1"
    changes += " local_encoding=none local_encoding=add local_encoding=multiply frequencies=uniform"
    changes += " frequencies=laplacian frequencies=log-linear xyz_weight=0 d=3"
    models = [load_model("tfs3d", settings=dict([("d", 3), each.split("=")])) for each in changes.split()]
    assert len({model.log_scores(trial.episode(trial.plans[0]).task)[0].tobytes() for model in models}) == len(models)


def test_a_wrong_answer_and_a_pickled_block_are_refused(data, tmp_path):
    class Short:
        def predict(self, task):
            return [np.zeros(3, int)] * 2

    with pytest.raises(InputError, match="one class a point"):
        evaluate(Short(), data)
    np.save(tmp_path / "a.npy", np.array([{}], object))
    with pytest.raises(FileError, match=r"a\.npy"):
        evaluate(Short(), Dataset(tmp_path, "s3dis"))


def test_the_commands(cli, blocks_folder, tmp_path):
    common = ["--data", blocks_folder, "--dataset", "s3dis", "--episodes", 1]
    report = json.loads(cli("benchmark", *common, "--json", "--preview", "episode.png").stdout)
    assert (report["protocol"], report["episodes"]) == ("fair", 15)
    assert report["miou"] > 30
    cli("benchmark", *common, "--method", "tfs3d", "--sweep", "d=2,3")
    assert [line[:2] for line in (tmp_path / "sweep.csv").read_text().splitlines()] == ["d,", "2,", "3,"]
    assert {"episode.png", "sweep.png"} <= {path.name for path in tmp_path.iterdir()}
    (tmp_path / "mine.py").write_text("from fewpoint.benchmark.audit import SlotGuess as Model")
    assert "which slot" in cli("audit", *common, "--method", "mine:Model").stdout
    assert (
        len(json.loads(cli("benchmark", *common, "--method", "mine:Model", "--table", "--json").stdout)["cells"]) == 8
    )
    cli.refuses("benchmark", *common, "--method", "tfs3d", "--set", "local_encoding=x", saying=["none, add"])


def test_prepare_s3dis_reports_a_damaged_line_and_resumes(cli, tmp_path):
    rng = np.random.default_rng(0)
    for room in ("office_1", "hall_2"):
        (folder := tmp_path / "raw/Area_1" / room / "Annotations").mkdir(parents=True)
        for name in ("chair_1", "stairs_1"):
            np.savetxt(folder / f"{name}.txt", rng.random((1400, 6)) * [2.1, 0.9, 1, 255, 255, 255], "%.3f")
    good = (folder / "chair_1.txt").read_text()
    (folder / "chair_1.txt").write_text(good.replace(good.split("\n")[41], "1 2 3 4 5"))
    failed = cli.run("prepare", "s3dis", "raw", "-o", "blocks")
    assert failed.returncode == 1
    assert "chair_1.txt: line 42" in failed.stderr
    done = tmp_path / "blocks/data/Area_1_office_1_block_0.npy"
    stamp = done.stat().st_mtime_ns
    (folder / "chair_1.txt").write_text(good)
    assert json.loads(cli("prepare", "s3dis", "raw", "-o", "blocks", "--json").stdout)["blocks"] == 4
    assert done.stat().st_mtime_ns == stamp
    assert set(np.load(done)[:, 6]) == {8, 12}


def test_prepare_s3dis_leaves_out_a_line_with_a_control_byte(cli, tmp_path):
    spoiled = {"hallway_6": b".5 .5 .5 11\x0022 33\n", "office_19": b".5 .5 .5 11 22 33.0\x100000\n", "office_1": b""}
    points = np.random.default_rng(0).random((1100, 6)) * 0.9
    for room, line in spoiled.items():
        (folder := tmp_path / "raw/Area_5" / room / "Annotations").mkdir(parents=True)
        with (folder / "ceiling_1.txt").open("wb") as stream:
            np.savetxt(stream, points, "%.3f")
            stream.write(line)
    result = cli("prepare", "s3dis", "raw", "-o", "blocks", "--json")
    assert json.loads(result.stdout)["rooms"] == 3
    assert [len(np.load(path)) for path in (tmp_path / "blocks/data").iterdir()] == [1100] * 3
    notes = sorted(result.stderr.splitlines())
    assert len(notes) == 2
    for note, room in zip(notes, ("hallway_6", "office_19"), strict=True):
        assert f"{room}/Annotations/ceiling_1.txt: line 1101" in note


def test_prepare_scannet(cli, shared, tmp_path):
    cli("prepare", "scannet", shared / "episodes/scannet-raw", "-o", "blocks")
    data = Dataset(tmp_path / "blocks")
    assert {"wall", "floor", "bed", "refrigerator"} <= {
        n for n, b in zip(data.spec.classes, data.blocks_of, strict=True) if len(b)
    }
    assert all(np.ptp(data.load(block)[:, :2], axis=0).max() <= 1 for block in range(len(data.paths)))


def test_prepare_own_scans(cli, tmp_path):
    cloud, truth = demo.scene()
    (tmp_path / "scans").mkdir()
    fewpoint.write(tmp_path / "scans/a.laz", cloud.with_labels(truth))
    shutil.copy(tmp_path / "scans/a.laz", tmp_path / "scans/b.laz")
    classes = ["--class", "ground=2", "--class", "tall=5,15", "--class", "house=6", "--class", "car=20"]
    cli("prepare", "scans", "scans", "-o", "blocks", *classes, "--fold", "ground,tall", "--fold", "house,car")
    report = json.loads(cli("benchmark", "--data", "blocks", "--episodes", 5, "--json").stdout)
    assert list(report["iou"]) == ["ground", "tall"]
    assert report["miou"] > 50
