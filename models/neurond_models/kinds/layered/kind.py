"""The base of the kinds that train an ensemble of layers with an optimizer."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from neurond_models.data import Array
from neurond_models.encoding.dataset import EncodedDataset
from neurond_models.engine.graph import AnyLayer
from neurond_models.engine.optimizers import OptimizerConfig
from neurond_models.engine.resources import TrainingResources
from neurond_models.engine.solvers.base import Member, Solver, SolverConfig, check_network_size
from neurond_models.engine.solvers.factory import create_solver
from neurond_models.engine.solvers.training_loop import LoopResult, StoppingConfig, TrainingLoop
from neurond_models.kinds.base import DataProfile, FitResult, Kind, NetworkDefinition, ParentState, TrainingProblem
from neurond_models.kinds.config import GradientConfig
from neurond_models.kinds.layered.backtracking import backtrack_weights
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.kinds.layered.heads import Head
from neurond_models.kinds.layered.holdout_scorer import HoldoutScorer
from neurond_models.kinds.layered.mixture import MemberGroup, group_members, schedule_groups
from neurond_models.kinds.layered.network import EnsembleNetwork
from neurond_models.kinds.layered.weight_export import import_weights
from neurond_models.kinds.network import Network
from neurond_models.results import StopReason
from neurond_models.specs import GradientSpec

_MAX_UPDATE_EPOCHS = 10
_AVERAGING_CHECK_ROWS = 5000
_DIVERGENCE_CHECK_ROWS = 256


@dataclass(frozen=True)
class TargetLoss:
    """Training stops with `stop_reason` once the reported loss on the training rows is at most `loss`."""

    loss: float
    stop_reason: StopReason
    note_if_not_reached: str = ""


class LayeredKind[S: GradientSpec, C: GradientConfig](Kind[S, C]):
    """A subclass supplies its defaults, head, layers and optimizer. `kinds/bp.py` is a short example."""

    immutable_options: ClassVar[tuple[str, ...]] = ("encoding", "task", "hidden", "activation", "members")
    # If true, the averaged weights are published only if their training loss is no higher than the final weights'.
    compares_averaged_weights: ClassVar[bool] = False
    # If true, a version keeps a sample of its training rows for updates. The rows must be independent of each other.
    supports_replay: ClassVar[bool] = True
    ensemble_type: ClassVar[type[Ensemble]] = Ensemble

    @abstractmethod
    def build_head(self, definition: NetworkDefinition[C]) -> Head: ...

    @abstractmethod
    def build_layers(self, definition: NetworkDefinition[C], output_count: int) -> list[AnyLayer]:
        """Return the layers of one member, from the encoded features to the logits."""

    @abstractmethod
    def build_optimizer(self, config: C) -> OptimizerConfig: ...

    def get_target_loss(self, config: C) -> TargetLoss | None:
        return None

    def get_max_worse_checkpoints(self, config: C) -> int:
        """Return the number of consecutive worse checkpoints that stops training, or 0 for no early stopping."""
        return 0

    def build_ensemble(self, definition: NetworkDefinition[C]) -> Ensemble:
        head = self.build_head(definition)
        members = [
            self.build_layers(replace(definition, config=config), head.output_count)
            for config in _get_member_configs(definition)
        ]
        return self.ensemble_type(members, definition.encoder, head)

    def resolve_update_spec(self, spec: S, data: DataProfile, parent: ParentState[C]) -> C:
        """Scale the learning rate by the new rows' fraction of all rows so far, unless the user set the rate."""
        config = super().resolve_update_spec(spec, data, parent)
        config = replace(config, validation=spec.validation or 0)
        optimizer = self.build_optimizer(config)
        had_explicit_rate = "learning_rate" in parent.requested_spec.get_set_options()
        if spec.learning_rate or (had_explicit_rate and optimizer.schedule == "constant"):
            return replace(config, epochs=spec.epochs or 1)

        initial = parent.initial_config
        learning_rate = initial.learning_rate * data.row_count / (data.row_count + parent.total_row_count)
        if not optimizer.sum_over_batch:
            # A smaller batch means more steps, which must not move the weights further in total.
            learning_rate *= min(1, config.batch_size / initial.batch_size)
        epochs = spec.epochs or min(initial.epochs, _MAX_UPDATE_EPOCHS)
        return replace(config, learning_rate=learning_rate, epochs=epochs)

    def resolve_update_member_configs(self, spec: S, config: C, parent: ParentState[C]) -> tuple[C, ...]:
        """Keep each member's own options unless `spec` sets them. Its learning rate changes by the same factor."""
        initial = parent.initial_config
        shared_names = {"epochs", *spec.get_set_options()} - set(self.immutable_options)
        member_configs = []
        for member_config in parent.initial_member_configs:
            own_options = {
                name: value for name, value in vars(member_config).items() if value != initial.get_option(name)
            }
            own_options["learning_rate"] = config.learning_rate * member_config.learning_rate / initial.learning_rate
            kept_options = {name: value for name, value in own_options.items() if name not in shared_names}
            member_configs.append(replace(config, **kept_options))
        return tuple(member_configs)

    def initialize_weights(
        self, ensemble: Ensemble, problem: TrainingProblem[C], rngs: Sequence[np.random.Generator]
    ) -> None:
        """Set the weights that training starts from. `rngs` has one generator per member."""
        if problem.parent:
            ensemble.load_tensors(problem.parent.tensors)
            return
        for layers, rng in zip(ensemble.members, rngs, strict=True):
            for layer in layers:
                layer.initialize_parameters(rng)
        if problem.initial_weights:
            import_weights(ensemble, problem.initial_weights)

    def fit(self, problem: TrainingProblem[C], resources: TrainingResources) -> FitResult:
        return self.train_ensemble(self.build_ensemble(problem.definition), problem, resources)

    def train_ensemble(
        self, ensemble: Ensemble, problem: TrainingProblem[C], resources: TrainingResources
    ) -> FitResult:
        """Initialize and train `ensemble` in place, and return its tensors and out-of-fold predictions."""
        dataset = problem.dataset
        head = ensemble.head
        optimizer = self.build_optimizer(problem.config)
        target_loss = self.get_target_loss(problem.config)
        solvers = self._create_solvers(ensemble, problem, resources)
        step_counts = np.array([solver.member.previous_step_count for solver in solvers])
        groups = group_members(ensemble, dataset, _get_member_configs(problem.definition))
        results: list[LoopResult] = []
        for group, deadline, group_resources in schedule_groups(groups, problem.deadline, resources):
            stopping = self._build_stopping_config(group, deadline, resources)
            group_solvers = [solvers[index] for index in group.member_indices]
            loop = TrainingLoop(group_solvers, stopping, group_resources, head.loss_scale)
            results.append(loop.run())
            step_counts[group.member_indices] += results[-1].checkpoint.step_counts
        result = results[-1]  # of the largest group
        has_timed_out = any(group_result.stop_reason == "max_seconds" for group_result in results)

        reached_target = target_loss is not None and result.stop_reason == target_loss.stop_reason
        if optimizer.average_weights and not reached_target and self._should_publish_average(ensemble, dataset):
            for parameter in ensemble.parameters:
                parameter.value[...] = parameter.average
        scorer = HoldoutScorer(ensemble, dataset, resources.thread_count)
        if problem.parent and problem.has_replayed_rows and stopping.max_worse_checkpoints:
            backtrack_weights(ensemble, problem.parent.tensors, scorer)
        check_indices = _sample_evenly(dataset.train_indices, _DIVERGENCE_CHECK_ROWS)
        loop.check_final_loss(ensemble.compute_loss(dataset.train_data, check_indices))

        notes = []
        if result.checkpoint.epoch < result.completed_epochs:
            notes.append(f"early stopping restored the weights of epoch {result.checkpoint.epoch}")
        if target_loss and target_loss.note_if_not_reached and not reached_target:
            notes.append(target_loss.note_if_not_reached)
        outputs = scorer.compute_outputs()
        metrics, baseline = head.compute_unlabeled_metrics(dataset.evaluation_data, dataset.evaluation_indices, outputs)
        return FitResult(
            config=problem.config,
            tensors=ensemble.to_tensors() | ensemble.get_optimizer_state(optimizer.moment_count, step_counts),
            parameter_count=ensemble.parameter_count,
            history=result.history,
            stop_reason="max_seconds" if has_timed_out else result.stop_reason,
            evaluation_answer=head.decode_outputs(outputs),
            metrics=metrics,
            baseline_metrics=baseline,
            validation_uses=("early stopping",) if stopping.max_worse_checkpoints else (),
            notes=tuple(notes),
        )

    def load_network(self, definition: NetworkDefinition[C], tensors: Mapping[str, Array]) -> Network:
        return EnsembleNetwork(self.load_ensemble(definition, tensors))

    def load_ensemble(self, definition: NetworkDefinition[C], tensors: Mapping[str, Array]) -> Ensemble:
        ensemble = self.build_ensemble(definition)
        ensemble.load_tensors(tensors)
        ensemble.check_optimizer_state(tensors, self.build_optimizer(definition.config).moment_count)
        return ensemble

    def _create_solvers(
        self, ensemble: Ensemble, problem: TrainingProblem[C], resources: TrainingResources
    ) -> list[Solver]:
        """Initialize the weights and the optimizer's state, and return one solver per member."""
        config = problem.config
        dataset = problem.dataset
        member_configs = _get_member_configs(problem.definition)
        max_batch_size = max(member_config.batch_size for member_config in member_configs)
        batch_size = min(max_batch_size, max(len(fold.train_indices) for fold in dataset.folds))
        evaluation_shape = (len(dataset.evaluation_indices), ensemble.head.output_count)
        check_network_size(ensemble.members, ensemble.encoder.feature_count, batch_size, resources, evaluation_shape)

        rngs = [np.random.default_rng([config.seed, index]) for index in range(len(ensemble.members))]
        seeds = [int(rng.integers(2**62)) for rng in rngs]
        self.initialize_weights(ensemble, problem, rngs)
        optimizer = self.build_optimizer(config)
        previous_step_counts = [0] * len(ensemble.members)
        # An optimizer with a different state from the parent's starts from zero.
        if problem.parent and optimizer.has_same_state(self.build_optimizer(problem.parent.config)):
            previous_step_counts = ensemble.load_optimizer_state(problem.parent.tensors, optimizer.moment_count)

        target_loss = self.get_target_loss(config)
        solver_config = SolverConfig(
            inputs=dataset.train_data.features,
            objective=ensemble.head.build_objective(dataset.train_data),
            batch_size=config.batch_size,
            epoch_count=config.epochs,
            target_loss=target_loss.loss / ensemble.head.loss_scale if target_loss else -math.inf,
        )
        members = [
            Member(
                layers=layers + ensemble.head.training_layers,
                row_indices=dataset.folds[index].train_indices,
                seed=seeds[index],
                previous_step_count=previous_step_counts[index],
            )
            for index, layers in enumerate(ensemble.members)
        ]
        return [
            create_solver(
                member,
                replace(solver_config, batch_size=member_config.batch_size, epoch_count=member_config.epochs),
                self.build_optimizer(member_config),
                resources,
            )
            for member, member_config in zip(members, member_configs, strict=True)
        ]

    def _build_stopping_config(
        self, group: MemberGroup[C], deadline: float, resources: TrainingResources
    ) -> StoppingConfig:
        ensemble = group.ensemble
        dataset = group.dataset
        target_loss = self.get_target_loss(group.config)

        def confirm_target_loss() -> StopReason | None:
            # An epoch's loss is a mean over changing weights, so the current weights are evaluated again.
            if target_loss and ensemble.compute_loss(dataset.train_data, dataset.train_indices) <= target_loss.loss:
                return target_loss.stop_reason
            return None

        stopping = StoppingConfig(deadline=deadline, confirm_target_loss=confirm_target_loss)
        if not dataset.has_validation_rows:
            return stopping
        is_averaged = self.build_optimizer(group.config).average_weights
        return replace(
            stopping,
            scorer=HoldoutScorer(ensemble, dataset, resources.thread_count, use_averaged_parameters=is_averaged),
            max_worse_checkpoints=self.get_max_worse_checkpoints(group.config),
        )

    def _should_publish_average(self, ensemble: Ensemble, dataset: EncodedDataset) -> bool:
        if not self.compares_averaged_weights:
            return True
        row_indices = _sample_evenly(dataset.train_indices, _AVERAGING_CHECK_ROWS)
        averaged_loss = ensemble.compute_loss(dataset.train_data, row_indices, use_averaged_parameters=True)
        return averaged_loss <= ensemble.compute_loss(dataset.train_data, row_indices)


def _get_member_configs[C: GradientConfig](definition: NetworkDefinition[C]) -> tuple[C, ...]:
    return definition.member_configs or (definition.config,) * definition.config.member_count


def _sample_evenly(row_indices: Array, max_count: int) -> Array:
    return row_indices[:: math.ceil(len(row_indices) / max_count)]
