"""Fixing the voxel of a survey before any label is known."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fewpoint.cloud import Cloud, joined
from fewpoint.errors import InputError, blaming
from fewpoint.io import coordinates, formats
from fewpoint.labels import policy
from fewpoint.methods.registry import Recipe
from fewpoint.model.conditions import check_not_in_degrees
from fewpoint.model.fitting import sample_tile
from fewpoint.model.model import Model
from fewpoint.pipeline import jobs
from fewpoint.spatial.blocks import column_side, in_sample
from fewpoint.spatial.scan import working_cloud
from fewpoint.spatial.spacing import SAMPLE_POINTS
from fewpoint.spatial.tiles import Tile

_CALIBRATED_SCANS = 3


def untaught(recipe: Recipe) -> Model:
    return Model(recipe, recipe.build(), np.empty(0, np.int64), np.empty(0, np.int64), units=None)


def calibrated(paths: Sequence[Path], recipe: Recipe, unit: str | None) -> Model:
    """On a few scans from across the survey."""
    model = untaught(recipe)
    samples: list[Tile] = []
    n_read = 0
    for number in np.unique(np.linspace(0, len(paths) - 1, _CALIBRATED_SCANS).astype(int)).tolist():
        if n_read < _CALIBRATED_SCANS * SAMPLE_POINTS:
            with blaming(paths[number]):
                cloud, n_points = _dense_sample(paths[number], model, unit, sets_units=not samples)
            samples.append(sample_tile(cloud, model.method))
            n_read += n_points
    model.method.extractor.calibrate(samples)
    return model


def _dense_sample(path: Path, model: Model, unit: str | None, sets_units: bool) -> tuple[Cloud, int]:
    """A bounded part of a scan, in whole columns; and the number of all its points."""
    held: list[Cloud] = []
    share, n_points = 1.0, 0
    anchor, side, meridian = None, 0.0, None
    for cloud in formats.chunks(path):
        cloud = jobs.coordinates_stated(cloud, unit)
        model.units = coordinates.units_of(cloud.crs_info) if sets_units else model.units
        meridian = jobs.meridian_for(cloud) if meridian is None else meridian
        usable = policy.is_usable(cloud)
        working, _ = working_cloud(cloud, model.attributes, model.recipe.up, model.units, usable, meridian)
        if not len(working):
            continue
        n_points += len(working)
        if anchor is None:
            anchor, side = working.xyz[0], column_side([working.xyz])
        held.append(working.select(in_sample(working.xyz, anchor, side, share)) if share < 1 else working)
        if sum(map(len, held)) > 2 * SAMPLE_POINTS and share > SAMPLE_POINTS / n_points:
            share /= 2
            held = [each.select(in_sample(each.xyz, anchor, side, share)) for each in held if len(each)]
    if not held:
        raise InputError("the file holds no points to label")
    sample = joined(held)
    if cloud.crs_info is None:
        check_not_in_degrees(sample)
    return sample, n_points
