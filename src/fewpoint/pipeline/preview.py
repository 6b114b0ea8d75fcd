"""The picture of a job's result."""

from pathlib import Path

from fewpoint.io import pictures
from fewpoint.labels.legend import Legend
from fewpoint.pipeline import reports
from fewpoint.pipeline.segmenting import Outcome
from fewpoint.spatial.positions import working_positions


def draw_preview(path: Path, outcome: Outcome, field: str, overwrite: bool) -> None:
    """Draw the first output and those that lie beside it, whole and with the top cut away."""
    model = outcome.model
    outputs = outcome.outputs_in_one_place()
    n_points = sum(report["points"] for report in outcome.reports if Path(report["output"]) in outputs)
    xyz, labels = reports.thinned(outputs, field, pictures.MOST_POINTS / n_points, Legend(model.class_names))
    title = outputs[0].name + (f" and {len(outputs) - 1} beside it" if len(outputs) > 1 else "")
    panel = pictures.Panel(title, working_positions(xyz, None, model.recipe.up, None), labels)
    codes = sorted({*model.classes.tolist(), *set(labels[labels > 0].tolist())})
    names = {code: f"{code} {model.class_names.get(code, '')}".strip() for code in codes}
    pictures.draw(path, [panel, pictures.cutaway(panel)], names, overwrite)
