"""Painting a labeller's project by the numbers of its points, with no page."""

import numpy as np

import fewpoint
from fewpoint.pipeline.painting import edits
from fewpoint.pipeline.painting.export import export
from fewpoint.pipeline.painting.folder import Choices, default_folder
from fewpoint.pipeline.painting.project import Project
from fewpoint.pipeline.painting.survey import renumbered


def labelling(*scans, folder=None, **choices):
    return Project.for_painting(folder or default_folder(scans), scans, Choices(**choices))


def paint(project, number, points, scan=0, teaches=True, level=0):
    """`points` are a mask, or rising numbers."""
    points = np.asarray(points)
    packed = edits.pack(np.flatnonzero(points) if points.dtype == bool else points)
    project.add(
        edits.Paint(f"edit {project.revision}", number, {project.survey.scans[scan].identity: packed}, teaches, level)
    )


def exported(project, what="labelled"):
    return fewpoint.read(export(project, project.painting, what)).labels


def shown(project, level=0, exact=False):
    """For each scan, the codes that the page would show of the points of that level, with 0 for none."""
    survey, painting = project.survey, project.painting
    squares = range(len(survey.counts))
    codes = {number: each.code for number, each in painting.classes.items()}
    by_scan = [np.zeros(scan.chunk_ends[-1], int) for scan in survey.scans]
    wanted = np.concatenate([survey.points(square, level).ids for square in squares])
    blocks = [(square, 0 if exact else level) for square in squares]
    for block, labels in zip(blocks, project.results.labels(painting, blocks), strict=True):
        scans, points = np.divmod(survey.points(*block).ids, 2**32)
        for scan in np.unique(scans):
            by_scan[scan][points[scans == scan]] = renumbered(labels.classes, codes, 0)[scans == scan]
    scans, points = np.divmod(np.sort(wanted), 2**32)
    return [each[points[scans == scan]] for scan, each in enumerate(by_scan)]
