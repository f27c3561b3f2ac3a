"""Selects the solver for an optimizer."""

from neurond_models.engine.optimizers import FirstOrderOptimizer, LevenbergMarquardt, OptimizerConfig
from neurond_models.engine.resources import TrainingResources
from neurond_models.engine.solvers.base import Member, Solver, SolverConfig
from neurond_models.engine.solvers.gradient_descent import GradientDescentSolver
from neurond_models.engine.solvers.levenberg_marquardt import LevenbergMarquardtSolver


def create_solver(
    member: Member, config: SolverConfig, optimizer: OptimizerConfig, resources: TrainingResources
) -> Solver:
    if isinstance(optimizer, LevenbergMarquardt):
        return LevenbergMarquardtSolver(member, config, optimizer, resources)
    assert isinstance(optimizer, FirstOrderOptimizer)
    return GradientDescentSolver(member, config, optimizer, resources)
