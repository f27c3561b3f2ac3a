import numpy as np
import pytest

from neurond_models.kernels.linalg import StatisticsAccumulator, run_power_iteration, solve_positive_definite

ROWS = np.random.default_rng(0).normal(size=(101, 13)) * np.arange(1, 14)


def test_statistics_match_numpy_across_chunks_and_ignore_nan():
    rows = ROWS + 1e6
    rows[::7, 2] = np.nan
    rows[:, 5] = np.nan
    accumulator = StatisticsAccumulator(rows.shape[1])
    for chunk in (rows[:40], rows[40:]):
        accumulator.add_rows(chunk, np.arange(len(chunk)))
    means, standard_deviations = accumulator.compute_moments()

    present_columns = np.delete(rows, 5, axis=1)
    np.testing.assert_allclose(np.delete(means, 5), np.nanmean(present_columns, 0), rtol=1e-12)
    np.testing.assert_allclose(np.delete(standard_deviations, 5), np.nanstd(present_columns, 0), rtol=1e-9)
    assert (means[5], standard_deviations[5], accumulator.minimums[5], accumulator.maximums[5]) == (0, 0, 0, 0)


def test_power_iteration_matches_numpy_eigendecomposition():
    eigenvalues, eigenvectors = np.linalg.eigh(ROWS.T @ ROWS)
    vector, eigenvalue = run_power_iteration(ROWS, np.ones(ROWS.shape[1]), 500)
    assert eigenvalue == pytest.approx(eigenvalues[-1])
    assert abs(vector @ eigenvectors[:, -1]) == pytest.approx(1)


def test_solve_matches_numpy_and_rejects_indefinite_matrix():
    matrix = ROWS.T @ ROWS
    np.testing.assert_allclose(solve_positive_definite(np.c_[matrix, ROWS[0]]), np.linalg.solve(matrix, ROWS[0]))
    assert solve_positive_definite(np.c_[-matrix, ROWS[0]]) is None
