from threading import Barrier

import numpy as np
import pytest

from neurond_models.engine.layers.dense import Dense
from neurond_models.engine.objective import Objective, ScaledMatrix
from neurond_models.engine.optimizers import SGD
from neurond_models.engine.resources import TrainingResources
from neurond_models.engine.solvers.base import Member, SolverConfig
from neurond_models.engine.solvers.gradient_descent import GradientDescentSolver
from neurond_models.engine.solvers.training_loop import StoppingConfig, TrainingLoop
from neurond_models.engine.transforms import InputScaling
from neurond_models.kernels.ops.losses import compute_squared_loss


@pytest.mark.parametrize(
    ("thread_count", "member_count", "expected_thread_counts"),
    [(5, 1, [5]), (3, 3, [1, 1, 1]), (6, 3, [2, 2, 2]), (5, 3, [1, 2, 2])],
)
def test_members_divide_all_threads_among_them(thread_count, member_count, expected_thread_counts):
    matrix = ScaledMatrix(np.ones((8, 1), np.float32), InputScaling.create_identity(1))
    config = SolverConfig(inputs=matrix, objective=Objective(compute_squared_loss, matrix), batch_size=8, epoch_count=1)
    resources = TrainingResources(thread_count=thread_count)
    barrier = Barrier(member_count, timeout=60)
    actual_thread_counts = []

    class RecordingSolver(GradientDescentSolver):
        def train_slice(self, max_epoch, stop_event, thread_pool=None, max_thread_count=1):
            actual_thread_counts.append(max_thread_count)
            barrier.wait()
            super().train_slice(max_epoch, stop_event, thread_pool, max_thread_count)

    solvers = [
        RecordingSolver(member, config, SGD(learning_rate=0.1), resources) for member in create_members(member_count)
    ]
    TrainingLoop(solvers, StoppingConfig(), resources).run()
    assert sorted(actual_thread_counts) == expected_thread_counts


def create_members(member_count):
    return [
        Member(layers=[Dense("layer0", 1, 1, initial_bound=0)], row_indices=np.arange(8, dtype=np.int32), seed=seed)
        for seed in range(member_count)
    ]


def test_members_that_share_a_thread_advance_together():
    matrix = ScaledMatrix(np.ones((8, 1), np.float32), InputScaling.create_identity(1))
    config = SolverConfig(inputs=matrix, objective=Objective(compute_squared_loss, matrix), batch_size=8, epoch_count=3)
    resources = TrainingResources(thread_count=1)
    trained_seeds = []

    class RecordingSolver(GradientDescentSolver):
        def train_slice(self, max_epoch, stop_event, thread_pool=None, max_thread_count=1):
            trained_seeds.append(self.member.seed)
            super().train_slice(self.epoch + 1, stop_event, thread_pool)

    solvers = [RecordingSolver(member, config, SGD(learning_rate=0.1), resources) for member in create_members(3)]
    assert TrainingLoop(solvers, StoppingConfig(), resources).run().completed_epochs == 3
    assert trained_seeds == [0, 1, 2] * 3
