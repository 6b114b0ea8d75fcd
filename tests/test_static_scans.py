"""Scans whose middle is crowded, as at the feet of a static scanner."""

import numpy as np
import pytest
from conftest import mean_iou
from hypothesis import given
from hypothesis import strategies as st

import fewpoint
from fewpoint import Segmenter, demo
from fewpoint.demo.yard import static_scan
from fewpoint.spatial import crowds
from fewpoint.spatial.lattice import Lattice

LATTICE = Lattice(np.zeros(2), 256.0, floor=0.25)


def voxels_of(xyz):
    return np.floor(xyz - [0, 0, LATTICE.floor])


@given(st.integers(0, 2**32), st.integers(1, 3000), st.integers(1, 7))
def test_thinning_keeps_a_few_points_of_every_voxel_however_it_is_cut(seed, n_points, n_pieces):
    xyz = np.random.default_rng(seed).uniform([250, 0, -3], [256, 4, 3], (n_points, 3)).round(1).clip(max=255.9)
    kept = xyz[crowds.thin_square(xyz, LATTICE)]
    voxels, counts = np.unique(voxels_of(xyz), axis=0, return_counts=True)
    kept_voxels, kept_counts = np.unique(voxels_of(kept), axis=0, return_counts=True)
    assert np.array_equal(kept_voxels, voxels)
    assert np.array_equal(kept_counts, np.minimum(counts, crowds.KEPT))
    assert np.array_equal(voxels_of(kept[crowds.StandIns(kept, LATTICE)(xyz)]), voxels_of(xyz))

    so_far = xyz[:0]
    for piece in np.array_split(xyz, n_pieces):
        both = np.concatenate([so_far, piece])
        so_far = both[crowds.thin_square(both, LATTICE)]
    assert np.array_equal(so_far, kept)


@pytest.fixture(scope="module")
def yard():
    """A dense scan, its classes, and a model from a sparse one. Under that model's voxel, its middle is crowded."""
    example, classes = static_scan(60_000, seed=1)
    model = Segmenter().fit(example, demo.dabs(example.xyz, classes, 10))
    return *static_scan(1_500_000), model


def test_a_crowded_scan_gets_the_same_labels_and_heights_on_disk_as_in_memory(yard, tmp_path, monkeypatch):
    scan, truth, model = yard
    own = np.where(np.arange(len(scan)) % 5000 == 0, truth, -1)
    fewpoint.write(tmp_path / "scan.las", scan.with_labels(np.maximum(own, 0)))
    scan = fewpoint.read(tmp_path / "scan.las")
    model.save(tmp_path / "model")
    thinned = []
    thin_square = crowds.thin_square
    monkeypatch.setattr(crowds, "thin_square", lambda xyz, *rest: thinned.append(len(xyz)) or thin_square(xyz, *rest))

    fewpoint.segment(tmp_path / "scan.las", tmp_path / "out.las", model=tmp_path / "model", height=True)
    assert sum(thinned) > len(scan) / 2
    out, in_memory = fewpoint.read(tmp_path / "out.las"), model.predict(scan, own)
    assert (out.labels == in_memory)[in_memory >= 0].mean() > 0.999
    assert mean_iou(truth, in_memory) > 90
    assert np.abs(out["HeightAboveGround"] - scan.xyz[:, 2])[truth != 6].mean() < 0.01


def test_every_point_of_a_crowd_has_features_and_a_dab_in_it_teaches(yard):
    scan, truth, model = yard
    features = model.transform(scan.select(np.abs(scan.xyz[:, :2]).max(axis=1) < 3))
    assert np.isnan(features[:, 0]).mean() < 0.001
    assert mean_iou(truth, Segmenter().fit(scan, demo.dabs(scan.xyz, truth, 5)).predict(scan)) > 80
