"""The report as one HTML file, with no script and nothing fetched. All that a user named goes through `escape`."""

import base64
import io
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageColor

from fewpoint.labels.classes import NO_CLASS_COLOUR, class_colours, title_of
from fewpoint.pipeline.report.plan import Place, Plan

ScanReport = Mapping[str, Any]

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_DOUBT_RAMP = ("#eef1f4", "#ffd98a", "#f0703c", "#8e1538")  # from sure to a confidence of _LEAST_CONFIDENCE
_LEAST_CONFIDENCE = 0.4
_TALLEST_PLAN = 620  # pixels on the screen
_MOST_CLASS_COLUMNS = 24
_FILES_TO_CHECK, _OPEN_TABLE_FILES = 10, 60
_RELIEF = 0.22  # how much a slope lightens or darkens the plan


def render(plan: Plan, scans: Mapping[int, ScanReport], names: Mapping[int, str], summary: Mapping[str, Any]) -> str:
    """`scans` are the reports by the plan's numbers, and `summary` is what `segment` returns."""
    totals: Counter[int] = sum((Counter(report["result"]) for report in scans.values()), Counter())
    names = {code: names.get(code, "") for code in sorted(totals)}
    colours = class_colours(names) | {code: NO_CLASS_COLOUR for code in names if code < 0}
    titles = {code: "no class" if code < 0 else title_of(code, names) for code in names}
    swatches = {code: f'<i style="background:{colours[code]}"></i>{escape(titles[code])}' for code in names}
    outputs = [Path(report["output"]) for report in scans.values()]
    title = escape(outputs[0].name if len(outputs) == 1 else outputs[0].absolute().parent.name)
    places = plan.places_to_check()
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}: fewpoint report</title>',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f'<meta name="viewport" content="width=device-width"><style>{style}</style>',
        f"<h1>{title}</h1><p>Labelled by fewpoint, with the method {escape(summary['method'])}.</p>",
        _figures(list(scans.values())),
        *(f'<p class="warning">Not labelled: {escape(error)}</p>' for error in summary["failed"]),
        _plans(plan.without_holes(), colours, swatches, places),
        _places(places, scans, swatches),
        _div("pair", [_classes(totals, swatches, summary["classes"]), _files_to_check(list(scans.values()))]),
        _files(list(scans.values()), totals, swatches),
    ]
    return "\n".join(parts)


def _figures(scans: Sequence[ScanReport]) -> str:
    points, filled, noise = (sum(report[key] for report in scans) for key in ("points", "filled", "noise"))
    doubtful = sum(report["doubtful"] * report["points"] for report in scans)
    figures = {
        "file" if len(scans) == 1 else "files": f"{len(scans):,}",
        "points": f"{points:,}",
        "filled in": f"{filled / points:.1%}",
        "set aside as noise": f"{noise:,}",
        "in doubt": f"{doubtful / points:.1%}",
    }
    return _div("figures", (f"<div><b>{value}</b><span>{name}</span></div>" for name, value in figures.items()))


def _plans(plan: Plan, colours: Mapping[int, str], swatches: Mapping[int, str], places: Sequence[Place]) -> str:
    n_rows, n_columns = plan.pixels.shape
    is_drawn = plan.pixels["points"] > 0
    shade = _shading(plan, is_drawn)[..., None]
    codes, which = np.unique(plan.pixels["code"], return_inverse=True)
    by_class = np.array([ImageColor.getrgb(colours.get(code, NO_CLASS_COLOUR)) for code in codes.tolist()])[which]
    stops = np.linspace(0, 1 - _LEAST_CONFIDENCE, len(_DOUBT_RAMP))
    ramp = np.array([ImageColor.getrgb(colour) for colour in _DOUBT_RAMP])
    by_doubt = np.stack([np.interp(plan.doubt, stops, band) for band in ramp.T], axis=-1)
    pins = "".join(
        f'<b class="pin" style="left:{place.across:.2%};top:{place.down:.2%}">{number}</b>'
        for number, place in enumerate(places, 1)
    )

    def picture(rgb: np.ndarray, what: str, on_it: str = "") -> str:
        image = f'<img alt="The job from above, by {what}" src="{_as_png(rgb, is_drawn)}">'
        width = f"max-width:{_TALLEST_PLAN * n_columns / n_rows:.0f}px"
        return f'<h2>By {what}</h2><div class="plan" style="{width}">{image}{on_it}</div>'

    gradient = f'<i class="ramp" style="background:linear-gradient(90deg,{",".join(_DOUBT_RAMP)})"></i>'
    left = picture(by_class * shade, "class") + _div("legend", (f"<span>{each}</span>" for each in swatches.values()))
    right = picture(by_doubt * (0.45 + 0.5 * shade), "confidence", pins)
    right += _div("legend", [f"<span>sure{gradient}{_LEAST_CONFIDENCE:.0%} or less</span>"])
    note = "<p>Scans that overlap or lie far apart are drawn side by side.</p>" if plan.layout.is_rearranged else ""
    return _div("pair", [f"<div>{left}</div><div>{right}</div>"]) + note


def _shading(plan: Plan, is_drawn: np.ndarray) -> np.ndarray:
    """Light from the north-west, so that shape shows."""
    top = np.pad(np.where(is_drawn, plan.pixels["top"], np.nan), ((1, 0), (1, 0)), constant_values=np.nan)
    rise = np.nan_to_num(top[1:, 1:] - top[:-1, 1:]) + np.nan_to_num(top[1:, 1:] - top[1:, :-1])
    return 1 + _RELIEF * np.tanh(rise / (2 * plan.layout.pixel))


def _as_png(rgb: np.ndarray, is_drawn: np.ndarray) -> str:
    rgba = np.dstack([rgb.clip(0, 255) * is_drawn[..., None], 255 * is_drawn]).astype(np.uint8)
    stream = io.BytesIO()
    Image.fromarray(rgba).quantize(256, Image.Quantize.FASTOCTREE).save(stream, "PNG")
    return f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"


def _places(places: Sequence[Place], scans: Mapping[int, ScanReport], swatches: Mapping[int, str]) -> str:
    if not places:
        return "<h2>Places to check</h2><p>No place is in much doubt.</p>"
    rows = []
    for number, place in enumerate(places, 1):
        decimals = 7 if scans[place.scan]["in_degrees"] else 2
        x, y, z = place.xyz
        where = f'<b class="pin">{number}</b> {_name(scans[place.scan])}'
        position = f"{x:.{decimals}f}, {y:.{decimals}f}, {z:.2f}"
        rows.append([where, position, swatches[place.code], f"{place.confidence:.0%}"])
    advice = "<p>Label a spot at each one that is wrong, and run the job again.</p>"
    return "<h2>Places to check</h2>" + advice + _table(["file", "x, y, z", "class", "confidence"], rows)


def _files_to_check(scans: Sequence[ScanReport]) -> str:
    if len(scans) == 1 and scans[0]["suits"] is not False:
        return ""
    worst = sorted(scans, key=lambda report: (report["suits"] is not False, -report["doubtful"]))[:_FILES_TO_CHECK]
    unsuited = ' <span class="warning">the model does not suit it</span>'
    rows = [[_name(each) + (unsuited if each["suits"] is False else ""), *_doubts(each)] for each in worst]
    return _div("", ["<h2>Files to check</h2>", _table(["file", "noise %", "unfamiliar %", "in doubt %"], rows)])


def _classes(totals: Counter[int], swatches: Mapping[int, str], learned: Sequence[Mapping[str, Any]]) -> str:
    ranges = {each["code"]: each.get("iou_range") for each in learned if not each.get("parted_by_height")}
    rows = [
        [swatch, f"{totals[code]:,}", f"{100 * totals[code] / totals.total():.1f}", _range(ranges.get(code))]
        for code, swatch in swatches.items()
    ]
    return _div("", ["<h2>Classes</h2>", _table(["class", "points", "share %", "estimated IoU %"], rows)])


def _files(scans: Sequence[ScanReport], totals: Counter[int], swatches: Mapping[int, str]) -> str:
    codes = sorted(code for code, _ in totals.most_common(_MOST_CLASS_COLUMNS))
    rows = []
    for report in scans:
        shares = (f"{100 * report['result'].get(code, 0) / report['points']:.1f}" for code in codes)
        rows.append([_name(report), f"{report['points']:,}", *shares, *_doubts(report)])
    headings = ["file", "points", *(f"{swatches[code]} %" for code in codes), "noise %", "unfamiliar %", "in doubt %"]
    table = _div("scroll", [_table(headings, rows)])
    if len(scans) > _OPEN_TABLE_FILES:  # a browser then lays the table out only when it is asked to
        table = f"<details><summary>Show all {len(scans):,} files</summary>{table}</details>"
    meanings = "Noise is what this job set aside. Unfamiliar points are unlike all the examples. "
    meanings += "A point is in doubt if its confidence is under 60%."
    return f"<h2>Each file</h2><p>{meanings}</p>{table}"


def _doubts(report: ScanReport) -> list[str]:
    unfamiliar = "-" if report["unfamiliar"] is None else f"{100 * report['unfamiliar']:.1f}"
    return [f"{100 * report['noise'] / report['points']:.2f}", unfamiliar, f"{100 * report['doubtful']:.1f}"]


def _range(ends: Sequence[float] | None) -> str:
    return "-" if ends is None else f"{ends[0]:.0f} to {ends[1]:.0f}"


def _name(report: ScanReport) -> str:
    return escape(Path(report["output"]).name)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Of cells that are HTML already. Their end tags are optional, and would double the size."""
    lines = ["<tr><th>" + "<th>".join(headings), *("<tr><td>" + "<td>".join(row) for row in rows)]
    return "<table>" + "\n".join(lines) + "</table>"


def _div(kind: str, contents: Iterable[str]) -> str:
    return f'<div class="{kind}">{"".join(contents)}</div>'
