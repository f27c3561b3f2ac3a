"""The trained network of a layered kind."""

from neurond_models.data import Array
from neurond_models.engine.graph import count_multiply_adds
from neurond_models.engine.transforms import InputScaling
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.kinds.layered.weight_export import export_weights
from neurond_models.kinds.network import SupportsPredict
from neurond_models.results import Answer
from neurond_models.sparse_matrix import Features


class EnsembleNetwork(SupportsPredict):
    """Exposes its layers as `ensemble`, for attribution and ONNX export."""

    def __init__(self, ensemble: Ensemble, scaling: InputScaling | None = None) -> None:
        """`scaling` replaces the encoder's."""
        self.ensemble = ensemble
        self.multiply_add_count = sum(map(count_multiply_adds, ensemble.members))
        encoder = ensemble.encoder
        self._predictor = ensemble.build_predictor(
            scaling or encoder.scaling, ensemble.members, input_layers=encoder.input_layers
        )
        self.predictors = [self._predictor]

    def predict(self, features: Features) -> tuple[Answer, bool]:
        outputs, has_out_of_distribution = self._predictor.predict(features)
        return self.ensemble.head.decode_outputs(outputs), has_out_of_distribution

    def export_weights(self) -> dict[str, Array]:
        return export_weights(self.ensemble)
