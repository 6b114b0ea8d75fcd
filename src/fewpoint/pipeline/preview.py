"""The picture of a job's result."""

from pathlib import Path

from fewpoint.io import formats, pictures
from fewpoint.labels.classes import names_to_show
from fewpoint.labels.legend import Legend
from fewpoint.pipeline import summaries
from fewpoint.pipeline.segmenting import Outcome
from fewpoint.spatial.positions import working_positions


def draw_preview(path: Path, outcome: Outcome, field: str, overwrite: bool) -> None:
    """Draw the first output and those that lie beside it, whole and with the top cut away."""
    model = outcome.model
    outputs = outcome.outputs_in_one_place()
    n_points = sum(report["points"] for report in outcome.reports if Path(report["output"]) in outputs)
    legend = Legend(model.class_names)
    xyz, labels = summaries.thinned(outputs, field, pictures.MOST_POINTS / n_points, legend)
    title = outputs[0].name + (f" and {len(outputs) - 1} beside it" if len(outputs) > 1 else "")
    panel = pictures.Panel(title, working_positions(xyz, None, model.recipe.up, None), labels)
    codes = sorted({*model.classes.tolist(), *set(labels[labels > 0].tolist())})
    names = names_to_show(codes, legend.all_names, formats.is_las(outputs[0]))
    pictures.draw(path, [panel, pictures.cutaway(panel)], names, overwrite)
