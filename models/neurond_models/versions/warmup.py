"""Compiles, or loads from the cache, every kernel that serving needs, and no training kernel."""

from functools import cache, partial

import numpy as np

from neurond_models.engine.graph import AnyLayer, GraphBuilder
from neurond_models.engine.layers.activations import Activation, Softmax
from neurond_models.engine.layers.bases import BasisExpansion
from neurond_models.engine.layers.convolution import Convolution, PadImage
from neurond_models.engine.layers.dense import Dense
from neurond_models.engine.layers.embedding import Embedding, KnotLookup
from neurond_models.engine.layers.hopfield import HopfieldRecall
from neurond_models.engine.layers.image_layout import PaddedImageLayout
from neurond_models.engine.layers.inputs import FillMissing, OneHot
from neurond_models.engine.layers.prototypes import ClassDistance, NearestPrototype, create_prototypes
from neurond_models.engine.layers.recurrent import Recurrent
from neurond_models.engine.layers.sparse_input import SparseInput
from neurond_models.engine.predictor import Predictor
from neurond_models.engine.transforms import InputScaling, OutputTransform
from neurond_models.kernels.runtime.buffers import allocate_zeros
from neurond_models.kernels.runtime.ngrams import compile_ngram_kernels
from neurond_models.kernels.runtime.warmup_steps import WarmupSteps, run_all_steps
from neurond_models.versions import evaluation  # noqa: F401  # so that no request has to import it


@cache
def warm_inference_kernels() -> None:
    run_all_steps(INFERENCE_STEPS)


def _build_forward(*layers: AnyLayer, requires_gradient: bool = False) -> GraphBuilder:
    """Build a graph of 1 input, which compiles its ops. It never runs."""
    graph = GraphBuilder(batch_size=1)
    graph.build_forward(layers, graph.allocate_tensor(1, requires_gradient=requires_gradient))
    return graph


def _build_embedding() -> None:
    lookup = KnotLookup([np.zeros(1, np.float32)], np.zeros(1, np.int64), np.zeros(1, np.bool))
    _build_forward(lookup)
    _build_forward(Embedding(lookup, 1, 1))


def _build_dense() -> None:
    # Integrated gradients also needs the backward pass, here and for a convolution.
    _build_forward(Dense("", 1, 1, initial_bound=0), Activation("relu"), requires_gradient=True).build_backward()


def _build_convolution() -> None:
    layout = PaddedImageLayout(height=1, width=1, channel_count=1, pixel_stride=1, kernel_size=1)
    convolution = Convolution("", layout, layout.create_pooled_layout(1, 1))
    dense = Dense("", convolution.buffer_width, 1, initial_bound=0)
    _build_forward(PadImage(layout, max_shift=0), convolution, dense, requires_gradient=True).build_backward()


def _run_predictors(input_dtype: type) -> None:
    for output_dtype in (np.float32, np.float64):
        predictor = Predictor(InputScaling.create_identity(1), [[], []], OutputTransform.create(1), dtype=output_dtype)
        predictor.predict(np.zeros((1, 1), input_dtype))


# The kernels of the default model come first, so that a trainer that warms up concurrently finds them in the cache.
# The shortest steps come last, so that the processes finish together.
INFERENCE_STEPS: WarmupSteps = {
    "embedding": _build_embedding,
    "dense": _build_dense,
    "float32-input": partial(_run_predictors, np.float32),
    "softmax": lambda: _build_forward(Softmax()),
    "float64-input": partial(_run_predictors, np.float64),
    "uint8-input": partial(_run_predictors, np.uint8),
    "convolution": _build_convolution,
    "nearest-prototype": lambda: _build_forward(NearestPrototype(create_prototypes(1, 1))),
    "sparse-input": lambda: _build_forward(SparseInput("", 1, 1, initial_bound=0, dense_input_count=1)),
    "ngrams": compile_ngram_kernels,
    "recurrent": lambda: _build_forward(Recurrent("", step_count=1, series_count=1, hidden_size=1, function="tanh")),
    "bases": lambda: _build_forward(BasisExpansion([Dense("", 0, 2, initial_bound=0)], 0, 1, basis_counts=(1,))),
    "hopfield": lambda: _build_forward(HopfieldRecall(allocate_zeros(1, 1))),
    "class-distance": lambda: _build_forward(ClassDistance(create_prototypes(1, 1), np.ones(1, np.bool))),
    "one-hot": lambda: _build_forward(OneHot(np.zeros(1, np.int64))),
    "fill-missing": lambda: _build_forward(FillMissing()),
}
