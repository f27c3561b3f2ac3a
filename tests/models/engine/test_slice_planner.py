from itertools import cycle

import pytest

from neurond_models.engine.resources import TrainingResources
from neurond_models.engine.solvers.slice_planner import SlicePlan, SlicePlanner
from neurond_models.training.pipeline import train
from tests.models.cases import MULTITHREADED_CASES
from tests.models.samples import assert_same_arrays


def simulate_run(planner, step_seconds_by_thread_count, run_seconds):
    """Return the mean seconds per step of a simulated run, in which each thread count has a fixed step time."""
    total_seconds = 0
    total_step_count = 0
    while total_seconds < run_seconds:
        plan = planner.plan_slice(max(step_seconds_by_thread_count))
        step_seconds = step_seconds_by_thread_count[plan.thread_count]
        planner.record_slice(plan, plan.step_count, step_seconds)
        total_seconds += plan.step_count * step_seconds
        total_step_count += plan.step_count
    return total_seconds / total_step_count


@pytest.mark.parametrize("initial_thread_count", [1, 1000])
@pytest.mark.parametrize(
    "step_seconds",
    [
        {1: 30e-6, 2: 60e-6},
        {1: 30e-6, 2: 20e-6},
        {1: 10e-3, 2: 5e-3},
        {1: 80e-6, 2: 45e-6, 4: 30e-6, 8: 40e-6, 16: 90e-6},
    ],
)
def test_planner_approaches_the_fastest_thread_count(initial_thread_count, step_seconds):
    planner = SlicePlanner(initial_thread_count, step_seconds=1e-3)
    assert simulate_run(planner, step_seconds, 2) < 1.04 * min(step_seconds.values())


def test_planner_follows_a_change_of_load():
    planner = SlicePlanner(2, step_seconds=1e-4)
    for two_thread_seconds in (20e-6, 60e-6, 20e-6):
        step_seconds = {1: 30e-6, 2: two_thread_seconds}
        assert simulate_run(planner, step_seconds, 10) < 1.05 * min(step_seconds.values())


def test_planner_does_not_divide_a_very_short_step():
    assert simulate_run(SlicePlanner(1, step_seconds=1e-5), {1: 1e-6, 2: 1.0}, 1) == pytest.approx(1e-6)


def test_planner_ignores_a_slice_that_a_checkpoint_cut_short():
    planner = SlicePlanner(2, step_seconds=1e-4)
    plan = planner.plan_slice(2)
    planner.record_slice(plan, step_count=1, step_seconds=1e-3)
    assert planner.plan_slice(2) == plan


@pytest.mark.parametrize("case", ["mlp", "mlp_embedding", "mlp_ensemble", "cnn", "som", "lvq", "bp_rprop", "elman"])
def test_weights_are_equal_if_the_thread_count_changes_after_every_step(case, monkeypatch):
    expected = train(MULTITHREADED_CASES[case], TrainingResources())
    thread_counts = cycle([1, 3, 2])

    def plan_slice(planner, max_thread_count):
        return SlicePlan(min(next(thread_counts), max_thread_count), step_count=1)

    monkeypatch.setattr(SlicePlanner, "plan_slice", plan_slice)
    actual = train(MULTITHREADED_CASES[case], TrainingResources(thread_count=12))
    assert_same_arrays(actual.get_weights(), expected.get_weights())
