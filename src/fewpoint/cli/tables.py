"""The tables that the commands print of a model and of its results."""

from typing import TYPE_CHECKING, Any

from fewpoint.cli import terminal

if TYPE_CHECKING:
    from fewpoint.model.model import Model

Rows = list[list[object]]


def classes_of(model: "Model") -> list[dict[str, Any]]:
    """Each class, with how far to trust it where the method can tell."""
    from fewpoint.methods.pyramid.classifier.trust import estimate_trust
    from fewpoint.model import storage

    classes = storage.summary(model)["classes"]
    if model.can_advise:
        for each, trust in zip(classes, estimate_trust(model.adviser("trust")), strict=True):
            each.update(patches=trust.patches, estimated_iou=trust.iou, iou_range=trust.range)
    return classes


def say_classes(model: "Model") -> list[dict[str, Any]]:
    """Print the classes among the messages, and return them."""
    classes = classes_of(model)
    for line in terminal.table(class_rows(classes)):
        terminal.say(line)
    return classes


def class_rows(classes: list[dict[str, Any]]) -> Rows:
    titles = {"points": "labelled points", "patches": "patches", "iou_range": "estimated IoU %"}
    keys = [key for key in titles if key in classes[0]]
    rows = [[_title(each), *(_cell(each[key]) for key in keys)] for each in classes]
    return [["class", *(titles[key] for key in keys)], *rows]


def count_rows(reports: list[dict[str, Any]]) -> Rows:
    keys = "output", "points", "filled", "kept", "noise", "left_alone"
    return [[key.replace("_", " ") for key in keys], *([report[key] for key in keys] for report in reports)]


def share_rows(reports: list[dict[str, Any]], classes: list[dict[str, Any]]) -> Rows:
    """Each class's share of a scan's filled points, and the share of the scan that is unlike the examples."""
    rows: Rows = [["% of each", *map(_title, classes), "unfamiliar"]]
    for report in reports:
        shares = [100.0 * report["shares"].get(each["code"], 0) for each in classes]
        rows.append([report["output"], *shares, "-" if report["unfamiliar"] is None else 100 * report["unfamiliar"]])
    return rows


def _cell(value: Any) -> object:
    if isinstance(value, tuple):
        return f"{value[0]:.0f} to {value[1]:.0f}"
    return "-" if value is None else value


def _title(a_class: dict[str, Any]) -> str:
    return f"{a_class['code']} {a_class['name'] or ''}".strip()
