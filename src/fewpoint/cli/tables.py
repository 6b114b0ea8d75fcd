"""The tables that the commands print of a model and of its results."""

from typing import Any

from fewpoint.cli import terminal
from fewpoint.labels.classes import ASPRS, title_of

Rows = list[list[object]]


def say_classes(classes: list[dict[str, Any]]) -> None:
    """Print the classes among the messages."""
    for line in terminal.table(class_rows(classes)):
        terminal.say(line)


def class_rows(classes: list[dict[str, Any]]) -> Rows:
    titles = {"points": "labelled points", "patches": "patches", "iou_range": "estimated IoU %"}
    keys = [key for key in titles if key in classes[0]]
    names = ["3 to 5 vegetation" if each.get("parted_by_height") else _title(each) for each in classes]
    rows = [[name, *(_cell(each[key]) for key in keys)] for name, each in zip(names, classes, strict=True)]
    return [["class", *(titles[key] for key in keys)], *rows]


def count_rows(reports: list[dict[str, Any]]) -> Rows:
    keys = "output", "points", "filled", "kept", "noise", "left_alone"
    return [[key.replace("_", " ") for key in keys], *([report[key] for key in keys] for report in reports)]


def share_rows(reports: list[dict[str, Any]], classes: list[dict[str, Any]]) -> Rows:
    """Each class's share of a scan's filled points, and the share of the scan that is unlike the examples."""
    # Vegetation that is parted by height has classes that the model lacks.
    classes = [each for each in classes if not each.get("parted_by_height")]
    parts = {code for report in reports for code in report["shares"]} - {each["code"] for each in classes}
    classes = sorted(
        [*classes, *({"code": code, "name": ASPRS[code]} for code in parts)], key=lambda each: each["code"]
    )
    rows: Rows = [["% of each", *map(_title, classes), "unfamiliar"]]
    for report in reports:
        shares = [100.0 * report["shares"].get(each["code"], 0) for each in classes]
        rows.append([report["output"], *shares, "-" if report["unfamiliar"] is None else 100 * report["unfamiliar"]])
    return rows


def score_rows(report: dict[str, Any]) -> Rows:
    """Each true class, with how many of its points were given each code."""
    rows: Rows = [["true class", "IoU %", "precision", "recall", *(f"as {code}" for code in report["codes"])]]
    for code, counts in zip(report["codes"], report["confusion"], strict=True):
        title = title_of(code, report["names"] if code in report["iou"] else {code: "none of these"})
        if any(counts):
            rows.append([title, *(_cell(report[key].get(code)) for key in ("iou", "precision", "recall")), *counts])
    return rows


def file_rows(report: dict[str, Any]) -> Rows:
    codes = list(report["iou"])
    titles = (title_of(code, report["names"]) for code in codes)
    rows: Rows = [["file", "points", "left out", "mean IoU %", *titles]]
    for each in report["files"]:
        ious = (_cell(each["iou"].get(code)) for code in codes)
        rows.append([each["file"], each["points"], each["left_out"], _cell(each["miou"]), *ious])
    return rows


def _cell(value: Any) -> object:
    if isinstance(value, tuple):
        return f"{value[0]:.0f} to {value[1]:.0f}"
    return "-" if value is None else value


def _title(a_class: dict[str, Any]) -> str:
    return title_of(a_class["code"], {a_class["code"]: a_class["name"]})
