"""Which column holds the labels, and asking when several could."""

import json

import numpy as np
import pytest

import fewpoint
from fewpoint import InputError
from fewpoint.io import formats

ROWS = np.arange(60)
CLASSES = np.array([0, 2, 6])[ROWS % 3]
RETURNS = ROWS // 3 % 2 + 1
INTENSITY = ROWS * 37 % 900
COLOUR = [ROWS * 4, ROWS * 3 + 20, ROWS * 2 + 50]


def table(path, *columns, header="", ending=""):
    cells = zip(ROWS + 0.5, ROWS**2 + 0.25, ROWS * 0 + 1.5, *columns, strict=True)
    path.write_text(header + "".join(",".join(map(str, row)) + ending + "\n" for row in cells))
    return path


@pytest.mark.parametrize("ending", ["", ",", ",,,"])
@pytest.mark.parametrize(
    ("others", "names"),
    [
        ([], []),
        ([INTENSITY], ["column4"]),
        (COLOUR, ["red", "green", "blue"]),
        ([INTENSITY, *COLOUR], ["intensity", "red", "green", "blue"]),
    ],
)
def test_a_last_column_of_codes_is_the_labels(others, names, ending, tmp_path):
    path = table(tmp_path / "a.csv", *others, CLASSES, ending=ending)
    cloud = fewpoint.read(path)
    assert list(cloud.fields) == [*names, "classification"]
    assert np.array_equal(cloud.labels, CLASSES)
    assert np.array_equal(cloud[f"column{4 + len(others)}"], CLASSES)
    fewpoint.write(tmp_path / "b.csv", cloud.with_labels(CLASSES + 1))
    assert (tmp_path / "b.csv").read_text() == table(path, *others, CLASSES + 1, ending=ending).read_text()


def test_labels_that_start_late_are_no_trailing_comma(tmp_path):
    (tmp_path / "a.csv").write_text("1.5,2,3,\n" * 5000 + "1.5,2,3,6\n")
    assert fewpoint.read(tmp_path / "a.csv").labels[-1] == 6


@pytest.mark.parametrize(
    ("header", "columns", "names"),
    [
        ("", [RETURNS, CLASSES], "column4, column5"),
        ("", [INTENSITY, RETURNS, CLASSES], "column5, column6"),
        ("", [*COLOUR, RETURNS, CLASSES], "column7, column8"),
        ("", [np.array(["oak", "ash"])[ROWS % 2], CLASSES], "column4, column5"),
        ("x,y,z,class,label\n", [RETURNS, CLASSES], "class, label"),
        ("x,y,z,class,class\n", [RETURNS, CLASSES], "class, column5"),
        ("x,y,z,Classification,scalar_Classification\n", [RETURNS, CLASSES], "Classification, scalar_Classification"),
    ],
)
def test_several_columns_that_could_be_the_labels_are_named(header, columns, names, tmp_path):
    cloud = fewpoint.read(table(tmp_path / "a.csv", *columns, header=header))
    for use in (lambda: cloud.labels, lambda: cloud["classification"], lambda: cloud.with_labels(CLASSES)):
        with pytest.raises(InputError, match=f"{names}; choose one with --field"):
            use()
    chosen = names.split(", ")[-1]
    fewpoint.write(tmp_path / "b.csv", cloud.with_labels(CLASSES + 1, chosen))
    assert np.array_equal(fewpoint.read(tmp_path / "b.csv")[chosen], CLASSES + 1)


@pytest.mark.parametrize("suffix", formats.WRITABLE)
def test_a_file_with_two_label_columns_can_be_converted(suffix, tmp_path):
    path = table(tmp_path / "a.csv", RETURNS, CLASSES, header="x,y,z,class,label\n")
    fewpoint.write(tmp_path / f"b{suffix}", fewpoint.read(path))
    back = fewpoint.read(tmp_path / f"b{suffix}")
    assert np.array_equal(back["class"], RETURNS)
    assert np.array_equal(back["label"], CLASSES)


def test_the_standard_name_needs_no_asking(tmp_path):
    path = table(tmp_path / "a.csv", RETURNS, CLASSES, header="x,y,z,label,Classification\n")
    assert np.array_equal(fewpoint.read(path).labels, CLASSES)


def test_an_array_with_two_columns_of_codes_asks_too(tmp_path):
    np.save(tmp_path / "a.npy", np.c_[ROWS, ROWS, ROWS, RETURNS, CLASSES])
    with pytest.raises(InputError, match="column4, column5"):
        fewpoint.read(tmp_path / "a.npy")["classification"]


def test_segment_asks_and_field_settles_it(cli, street, tmp_path):
    cloud, truth, dabs = street
    instances = np.arange(len(cloud)) % 4
    np.savetxt(tmp_path / "a.txt", np.c_[cloud.xyz, np.maximum(dabs, 0), instances], "%.3f %.3f %.3f %d %d")
    line = "segment", "a.txt", "--examples", "a.txt", "-o", "b.txt"
    cli.refuses(*line, saying=["a.txt", "column4, column5", "--field"])
    cli(*line, "--field", "column4")
    written = np.loadtxt(tmp_path / "b.txt")
    assert (written[:, 3] == truth).mean() > 0.8
    assert np.array_equal(written[:, 4], instances)
    assert json.loads(cli("info", "b.txt", "--field", "column5", "--json").stdout)["classes"].keys() == set("0123")


@pytest.mark.parametrize("suffix", [".txt", ".pts"])
def test_segment_names_the_columns_when_they_could_not_be_guessed(suffix, cli, scan, street, tmp_path):
    cloud, truth, _ = street
    np.savetxt(tmp_path / f"a{suffix}", cloud.xyz, "%.3f", header=str(len(cloud)) * (suffix == ".pts"), comments="")
    cli("segment", f"a{suffix}", "--examples", scan, "--confidence", "-o", f"b{suffix}")
    back = fewpoint.read(tmp_path / f"b{suffix}")
    assert (back.labels == truth).mean() > 0.8
    assert 0.5 < back["confidence"].mean() <= 1
