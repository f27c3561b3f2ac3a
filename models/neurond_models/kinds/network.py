"""The interface of a trained network. Each subclass adds one capability, which `Version` tests with isinstance."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from neurond_models.data import Array, Data
from neurond_models.engine.predictor import Predictor
from neurond_models.results import Answer, ColumnInfo, Evaluation


class Network(ABC):
    """A trained network. It is thread-safe."""

    # The predictors that it owns, so that their workspaces can be built in advance and their memory counted.
    predictors: Sequence[Predictor]
    # The cost of one row, if it exceeds the parameter count.
    multiply_add_count = 0

    @abstractmethod
    def export_weights(self) -> dict[str, Array]:
        """Return the arrays of `get_weights`, which apply to unscaled inputs."""


class SupportsPredict(Network):
    def check_features(self, features: Array) -> None:
        """Raise for rows that cannot be predicted. It is called per request, before requests are batched."""

    @abstractmethod
    def predict(self, features: Array) -> tuple[Answer, bool]:
        """Return the answer for a matrix from `Schema.build_matrix`, and whether a value is out of distribution."""


class SupportsUnlabeledEvaluation(Network):
    @abstractmethod
    def evaluate(self, data: Data, columns: Sequence[ColumnInfo]) -> Evaluation:
        """Return the metrics of a kind that has no target. `columns` are those of the version."""


class SupportsDecode(Network):
    @abstractmethod
    def decode(self, codes: Data) -> Array:
        """Return the rows that `Answer.codes` represent."""
