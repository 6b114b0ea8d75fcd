"""The commands and the labeller agree on which points have a class, and on how labels are written."""

import json

import numpy as np
import pytest
from painted import exported, labelling, paint

import fewpoint
from fewpoint import Cloud, FileError, Segmenter, demo
from fewpoint.labeller.requests import NewClass
from fewpoint.labeller.workbench import Workbench
from fewpoint.pipeline.painting.export import export


def test_the_labeller_asks_about_a_real_class_0_as_fit_does(street, cli, tmp_path):
    cloud, truth, _ = street
    labels = np.where(truth == 20, 0, truth)
    fewpoint.write(tmp_path / "scan.ply", cloud.with_labels(labels))
    cli.refuses("fit", "scan.ply", "-o", "model", saying=["code 0", "--unlabelled"])
    with pytest.raises(FileError, match=r"code 0, which may be a real class"), labelling(tmp_path / "scan.ply"):
        pass
    with labelling(tmp_path / "scan.ply", unlabelled=[]) as project:
        assert np.array_equal(exported(project), labels)


def test_a_model_from_the_labeller_remembers_unlabelled(street, cli, tmp_path):
    cloud, truth, dabs = street
    fewpoint.write(tmp_path / "scan.laz", cloud.with_labels(np.where(dabs < 0, 9, dabs)))
    with labelling(tmp_path / "scan.laz", unlabelled=[9]) as project:
        model = export(project, project.painting, "model")
    assert Segmenter.load(model).summary()["unlabelled"] == [9]
    cli("segment", "scan.laz", "--model", model, "-o", "out.laz")
    assert (fewpoint.read(tmp_path / "out.laz").labels == truth).mean() > 0.95


def test_the_labeller_writes_names_into_text_as_segment_does(street, cli, tmp_path):
    cloud, _, dabs = street
    fewpoint.write(tmp_path / "scan.csv", cloud)
    with labelling(tmp_path / "scan.csv") as project:
        for code, name in demo.NAMES.items():
            paint(project, Workbench(project).edit(NewClass(name, name))["number"], dabs == code)
        labels, examples = exported(project), exported(project, "examples")
        cli("segment", "scan.csv", "--model", export(project, project.painting, "model"), "-o", "out.csv")
    assert set(labels) - {""} == set(demo.NAMES.values())
    assert (labels == fewpoint.read(tmp_path / "out.csv").labels).mean() > 0.995
    assert set(examples[dabs < 0]) == {""}


@pytest.mark.parametrize("names", [("a.laz", "b.ply"), ("b.laz", "a.ply")])
def test_each_file_of_a_folder_is_scored_by_its_own_format(names, street, cli, tmp_path):
    """Code 1 is a class in PLY. In LAS it is none, and only counts against the class that it is given."""
    cloud = street[0].select(slice(1000))
    truth = np.arange(1000) % 2 + 1
    for folder, labels in (("truth", truth), ("result", np.full(1000, 2))):
        (tmp_path / folder).mkdir()
        for name in names:
            fewpoint.write(tmp_path / folder / name, cloud.with_labels(labels))
    report = json.loads(cli("score", "result", "truth", "--json").stdout)
    assert (report["points"], report["iou"]) == (2000, {"1": 0, "2": 50})
    assert sorted(len(each["iou"]) for each in report["files"]) == [1, 2]


def test_info_names_the_columns_that_could_be_the_labels(cli, tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z,class,label\n1,2,3,2,6\n4,5,6,6,2\n")
    assert "choose the labels with --field: class, label" in cli("info", "a.csv").stdout
    (tmp_path / "a.doc").write_text("a letter")
    cli.refuses("info", "a.doc", saying=["a.doc", "unknown kind of file"])


@pytest.mark.parametrize("name", ["both.csv", "both.ply"])
def test_a_label_column_beside_a_classification_asks(name, street, cli, tmp_path):
    cloud, truth, dabs = street
    both = Cloud(cloud.xyz, classification=np.where(truth == 2, 2, 6), label=dabs)
    fewpoint.write(tmp_path / name, both)
    question = [name, "classification, label", "--field"]
    cli.refuses("fit", name, "-o", "model", saying=question)
    cli.refuses("score", name, name, saying=question)
    cli.refuses("label", name, "--no-browser", saying=question)
    for field, n_classes in [("classification", 2), ("label", 5)]:
        assert len(json.loads(cli("fit", name, "--field", field, "-o", field, "--json").stdout)["classes"]) == n_classes
