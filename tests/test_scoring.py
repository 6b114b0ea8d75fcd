"""`fewpoint score`, on labels whose scores can be counted by hand."""

import json

import numpy as np
import pytest

import fewpoint
from fewpoint import Cloud


@pytest.fixture
def score(cli, tmp_path):
    def run(truth, given, *options, suffix=".las"):
        cloud = Cloud(np.random.default_rng(0).random((len(truth), 3)) * 9)
        for name, labels in ("truth", truth), ("result", given):
            fewpoint.write(tmp_path / f"{name}{suffix}", cloud.with_labels(labels), overwrite=True)
        return json.loads(cli("score", f"result{suffix}", f"truth{suffix}", "--json", *options).stdout)

    return run


def test_class_1_counts_against_what_it_is_called(score):
    truth = [1] * 6 + [2] * 10 + [6] * 4 + [0, 7]
    report = score(truth, [6] * 4 + [1, 0] + [2] * 10 + [6] * 6)
    assert (report["iou"], report["miou"], report["accuracy"]) == ({"2": 100, "6": 50}, 75, 80)
    assert (report["precision"]["6"], report["recall"]["6"], report["points"], report["left_out"]) == (50, 100, 20, 2)
    assert score(truth, [6] * 6 + truth[6:], "--unlabelled", "0,1")["miou"] == 100
    assert score(truth, [6] * 3 + truth[3:], "--unlabelled", "0")["iou"]["1"] == 50


@pytest.mark.parametrize("suffix", [".las", ".ply"])
def test_the_result_does_not_decide_what_is_scored(score, suffix):
    truth = [0] * 500 + [2] * 1000
    report = score(truth, [2] * 1499 + [0], suffix=suffix)
    assert (report["iou"], report["left_out"]) == ({"2": pytest.approx(99.9)}, 500)


def test_merged_classes_are_one(score, cli):
    assert score([2, 3, 3, 4, 5], [2, 4, 3, 3, 4], "--merge", "3,shrubs")["iou"] == {"2": 100, "3": 75, "5": 0}
    cli.refuses("score", "result.las", "truth.las", "--merge", "3", saying=["two classes or more"])


def test_folders_get_a_row_for_each_file(cli, tmp_path):
    files = {"a": ([2, 2, 6, 6], [2, 2, 6, 6]), "b": ([2, 2, 1, 0], [2, 6, 1, 6]), "c": ([0] * 4, [2] * 4)}
    for side, folder in enumerate(["truth", "result"]):
        (tmp_path / folder).mkdir()
        for name, labels in files.items():
            fewpoint.write(tmp_path / folder / f"{name}.laz", Cloud(np.eye(4, 3) + 1).with_labels(labels[side]))
    rows = json.loads(cli("score", "result", "truth", "--json").stdout)["files"]
    assert [(each["points"], each["left_out"], each["miou"]) for each in rows] == [
        (4, 0, 100),
        (3, 1, 50),
        (0, 4, None),
    ]
    printed = cli("score", "result", "truth").stdout
    assert all(words in printed for words in ("6 building", "1 none of these", "5 points are left out", "b.laz"))
