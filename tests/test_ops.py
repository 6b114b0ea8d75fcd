"""The fused kernels against their definitions."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import erf

from fewpoint.ops import Stencil, cpu
from fewpoint.ops.cholesky import solve_positive

seeds = st.integers(0, 2**32 - 1)


def points(rng, count, ties):
    """Small whole numbers give exact distances, with many ties and duplicates."""
    return (rng.integers(0, 4, (2, count, 3)) if ties else rng.random((2, count, 3))).astype(np.float32)


@given(seeds, st.integers(1, 300), st.integers(1, 64), st.booleans())
def test_nearest_finds_the_k_smallest_distances(seed, count, k, ties):
    rng, k = np.random.default_rng(seed), min(k, count)
    queries, position = points(rng, 9, ties), points(rng, count, ties)
    index, squared = cpu.nearest(queries, position, k)
    every = ((queries[:, :, None] - position[:, None]) ** 2).sum(-1)
    np.testing.assert_allclose(np.sort(squared), np.sort(every)[..., :k], atol=1e-6)
    np.testing.assert_allclose(np.take_along_axis(every, index, -1), squared, atol=1e-6)
    assert (np.diff(np.sort(index)) > 0).all()


@given(seeds, st.integers(1, 200))
def test_farthest_points_take_the_first_of_the_farthest(seed, count):
    position = points(np.random.default_rng(seed), count, ties=True)
    for block, picked in zip(position, cpu.farthest_points(position, max(count // 2, 1)), strict=True):
        gaps = np.full(count, np.inf)
        for point in picked:
            assert point == gaps.argmax()
            gaps = np.minimum(gaps, ((block - block[point]) ** 2).sum(1))


@given(seeds, st.integers(1, 150))
def test_interpolation_its_moments_and_its_transpose(seed, width):
    rng = np.random.default_rng(seed)
    values, fine = rng.normal(size=(2, 7, width)).astype("f4"), rng.normal(size=(2, 11, width)).astype("f4")
    stencil = Stencil(rng.integers(0, 7, (2, 11, 3), np.int32), rng.random((2, 11, 3), np.float32))
    expected = (cpu.take(values, stencil.points.reshape(2, -1)).reshape(2, 11, 3, -1) * stencil.weight[..., None]).sum(
        2
    )
    shift = rng.random((2, 11, 1), np.float32)
    joined = cpu.interpolate(values, stencil, shift, after=fine)
    np.testing.assert_allclose(joined, np.concatenate([fine, expected + shift], -1), atol=1e-5)
    moments = cpu.interpolation_moments(values, stencil)
    np.testing.assert_allclose(moments, [expected.sum(-1), (expected**2).sum(-1)], atol=1e-3)
    np.testing.assert_allclose((cpu.scatter(fine, stencil, 7) * values).sum(), (expected * fine).sum(), atol=1e-3)


def test_gelu_is_the_erf_form():
    x = np.linspace(-30, 30, 4001, dtype=np.float32)
    np.testing.assert_allclose(cpu.gelu(x), x * (1 + erf(x.astype(float) / 2**0.5)) / 2, atol=2e-6)


@given(seeds, st.integers(1, 100), st.integers(1, 40))
def test_a_positive_system_is_solved_as_numpy_solves_it(seed, size, n_targets):
    rng = np.random.default_rng(seed)
    rows, targets = rng.normal(size=(size, 2 * size)), rng.normal(size=(size, n_targets))
    matrix = rows @ rows.T + np.eye(size)
    np.testing.assert_allclose(solve_positive(np.triu(matrix), targets), np.linalg.solve(matrix, targets), atol=1e-4)
