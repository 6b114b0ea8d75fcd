import json
import re
import subprocess
import sys

import laspy
import numpy as np
import pytest
import typer
from matplotlib.image import imread
from typer.testing import CliRunner

import fewpoint
from fewpoint.cli import app


def relabelled(path, name, labels, **fields):
    las = laspy.read(path)
    las.classification = labels
    for field, values in fields.items():
        las[field] = values
    las.write(path.with_name(name))
    return name


def test_demo(cli, tmp_path):
    result = cli("demo", "--json")
    assert "synthetic" in result.stderr
    assert json.loads(result.stdout)["miou"] > 85
    assert imread(tmp_path / "fewpoint-demo/labelled.png").std() > 0.05
    cli.refuses("demo", saying=["--overwrite"])
    tiles = json.loads(cli("info", "fewpoint-demo/tiles", "--json").stdout)["scans"]
    assert [tile["classes"] for tile in tiles] == [{"0": 119_320}] * 2


def help_sections(*command):
    """The options or commands under each heading of the help."""
    text = CliRunner().invoke(app, [*command, "--help"]).output
    sections = re.findall(r"^(\S.*):\n((?:  .*\n)+)", text, re.MULTILINE)
    return {heading: re.findall(r"^  (?:-\w, )?(\S+)", rows, re.MULTILINE) for heading, rows in sections}


def test_help_is_grouped_by_purpose_with_everyday_options_first():
    sections = help_sections("segment")
    assert list(sections)[:2] == ["Arguments", "Everyday options"]
    assert sections["Everyday options"][:3] == ["--out", "--examples", "--model"]
    assert sections["Which points may change"] == ["--relabel", "--from", "--to", "--min-confidence"]


def test_help_lists_each_option_once_in_short_groups():
    for name, command in typer.main.get_command(app).commands.items():
        groups = [rows for heading, rows in help_sections(name).items() if heading != "Arguments"]
        options = [each.opts[-1] for each in command.params if each.param_type_name == "option" and not each.hidden]
        assert sorted(row for rows in groups for row in rows) == sorted([*options, "--help"])
        assert max(map(len, groups)) <= 9, name


def test_no_summary_of_a_command_is_cut_short():
    assert "...\n" not in CliRunner().invoke(app, ["--help"]).output.partition("Commands:")[2]


def test_segment_fills_in_and_keeps_what_was_there(cli, scan, street, tmp_path):
    _, truth, dabs = street
    given = np.maximum(dabs, 0)
    given[:10], given[10:20] = 9, 7  # a class that the examples lack, and noise
    withheld = (np.arange(len(given)) // 10 == 2) & (given == 0)
    relabelled(scan, "other.laz", given, withheld=withheld)
    result = cli("segment", "other.laz", "--examples", scan, "-o", "out.laz", "--confidence", "--preview", "out.png")
    assert f"{(dabs == 15).sum()}" in result.stderr
    out = laspy.read(tmp_path / "out.laz")
    untouched = (given > 0) | withheld
    assert (out.classification[untouched] == given[untouched]).all()
    assert (out.classification[~untouched] == truth[~untouched]).mean() > 0.6
    assert 0.2 <= out.confidence[~untouched].min() < out.confidence.max() <= 1
    assert (tmp_path / "out.png").exists()

    cli("segment", "other.laz", "--examples", scan, "-o", "out.laz", "--relabel", "--overwrite")
    again = laspy.read(tmp_path / "out.laz").classification
    assert 9 not in again
    assert (again[10:20] == 7).all()
    assert not again[withheld].any()


def test_a_model_labels_several_scans_as_its_examples_do(cli, scan, street, tmp_path):
    relabelled(scan, "blank.laz", np.ones(len(street[1]), int))
    cli("fit", scan, "-o", "street.fewpoint")
    assert [c["code"] for c in json.loads(cli("info", "street.fewpoint", "--json").stdout)["classes"]] == [
        2,
        5,
        6,
        15,
        20,
    ]
    cli("segment", scan, "blank.laz", "--model", "street.fewpoint", "-o", "all")
    cli("segment", "blank.laz", "--examples", scan, "-o", "one.laz")
    assert (tmp_path / "all/blank.laz").read_bytes() == (tmp_path / "one.laz").read_bytes()
    assert laspy.read(tmp_path / "all/scan.laz").classification.min() == 2


def test_score_and_info(cli, scan, street):
    truth = np.where(np.arange(len(street[1])) < 100, 2, 6)
    guess = np.where(np.arange(len(truth)) < 50, 2, 6)
    report = json.loads(
        cli("score", relabelled(scan, "a.laz", guess), relabelled(scan, "b.laz", truth), "--json").stdout
    )
    assert report["iou"]["2"] == 50
    assert report["confusion"] == [[50, 50], [0, len(truth) - 100]]
    described = json.loads(cli("info", "b.laz", "--json").stdout)
    assert (described["points"], described["colour"], described["classes"]["2"]) == (len(truth), True, 100)
    np.testing.assert_allclose(described["min"], street[0].xyz.min(0), atol=1e-4, rtol=0)


def test_score_refuses_other_points(cli, scan, tmp_path):
    fewpoint.write(tmp_path / "fewer.laz", fewpoint.read(scan).select(slice(100)))
    fewpoint.write(tmp_path / "reversed.laz", fewpoint.read(scan).select(slice(None, None, -1)))
    cli.refuses("score", "fewer.laz", scan, saying=["fewer.laz", "fewer points"])
    cli.refuses("score", "reversed.laz", scan, saying=["reversed.laz", "same order"])


def test_codes_0_and_1_are_asked_about_unless_they_cover_most(cli, scan, street):
    _, truth, dabs = street
    relabelled(scan, "full.laz", np.where(truth == 20, 1, truth))
    relabelled(scan, "painted.laz", np.where(dabs == 20, 1, np.maximum(dabs, 0)))
    relabelled(scan, "mixed.laz", np.where(dabs < 0, np.arange(len(dabs)) % 2, dabs))
    cli.refuses("fit", "full.laz", "-o", "m", saying=["full.laz", "--unlabelled 1", "--unlabelled none"])
    cli.refuses("fit", "painted.laz", "-o", "m", saying=["painted.laz", "--unlabelled 0"])
    for arguments, lowest in [
        (["full.laz", "--unlabelled", "none"], 1),
        (["painted.laz", "--unlabelled", "0"], 1),
        (["mixed.laz"], 2),
    ]:
        learned = json.loads(cli("fit", *arguments, "-o", "m", "--overwrite", "--json").stdout)["classes"]
        assert (len(learned), learned[0]["code"]) == (5, lowest)


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        ("missing.laz --examples scan.laz -o out.laz", ["missing.laz", "no such file"]),
        ("empty.laz --examples scan.laz -o out.laz", ["empty.laz", "empty"]),
        ("cut.laz --examples scan.laz -o out.laz", ["cut.laz", "truncated"]),
        ("scan.laz --examples blank.laz -o out.laz", ["blank.laz", "no point is labelled"]),
        ("scan.laz --examples single.laz -o out.laz", ["single.laz", "only class 2"]),
        ("single.laz --examples scan.laz -o out.laz", ["single.laz", "nothing to fill"]),
        ("scan.laz --examples scan.laz -o nowhere/out.laz", ["out.laz", "no folder"]),
        ("scan.laz --examples scan.laz -o scan.laz", ["scan.laz", "--overwrite"]),
        ("scan.laz --examples scan.laz -o out.doc", ["out.doc", "cannot write"]),
        ("scan.laz --examples scan.laz -o out.laz --preview out.gif", ["out.gif", ".png"]),
        ("scan.laz --examples scan.laz -o out.laz --field kind", ["scan.laz", "no field named 'kind'"]),
        ("old.las --examples high.laz -o out.las", ["out.las", "0 to 31", "class 40"]),
        ("scan.laz sub/scan.laz --examples scan.laz -o out", ["scan.laz", "same name"]),
        ("scan.laz --model scan.laz -o out.laz", ["scan.laz", "not a fewpoint model"]),
        ("scan.laz -o out.laz", ["--examples", "--model"]),
    ],
)
def test_bad_input_gets_one_line(arguments, saying, cli, scan, street, tmp_path):
    dabs = street[2]
    (tmp_path / "empty.laz").touch()
    (tmp_path / "cut.laz").write_bytes(scan.read_bytes()[:-2000])
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/scan.laz").write_bytes(scan.read_bytes())
    relabelled(scan, "blank.laz", np.zeros_like(dabs))
    relabelled(scan, "single.laz", np.full_like(dabs, 2))
    relabelled(scan, "high.laz", np.maximum(dabs * 2, 0))
    laspy.convert(laspy.read(scan), point_format_id=3).write(tmp_path / "old.las")
    cli.refuses("segment", *arguments.split(), saying=saying)


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        ("--help", {"numpy", "numba", "torch"}),
        ("segment scan.laz --examples scan.laz -o out.laz", {"torch", "matplotlib"}),
    ],
)
def test_commands_import_only_what_they_need(arguments, unwanted, scan, tmp_path):
    line = [sys.executable, "-X", "importtime", "-m", "fewpoint", *arguments.split()]
    log = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    imported = {entry.rpartition("|")[2].strip() for entry in log.splitlines()}
    assert "typer" in imported
    assert not unwanted & imported
