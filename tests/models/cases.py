"""Training requests for the contract tests. Each kind needs 1 case, or enough to cover all its layers and losses.

Use few epochs, and odd sizes so that no row length is a multiple of the SIMD width. Arrays contain integers from 0 to
127, which every dtype represents exactly.
"""

import numpy as np

from neurond_models.specs import (
    BP,
    CNN,
    LVQ,
    MLP,
    SOM,
    Adaline,
    Autoencoder,
    Competitive,
    Elman,
    Forecaster,
    Hopfield,
    Perceptron,
)
from tests.models.samples import build_request, make_blobs, make_customers

X, Y = make_blobs(131, shape=(7,))
REGRESSION_TARGETS = X[:, :2] * 3.5 + Y[:, None]
MULTILABEL_TARGETS = np.c_[Y == 0, X[:, 0] > 60, X[:, 1] > 60]
COLOR_IMAGES, IMAGE_LABELS = make_blobs(67, shape=(7, 5, 3))
GRAYSCALE_IMAGES = COLOR_IMAGES[..., 0].astype(np.uint8)
CHURN_DATASET = {"data": make_customers(), "target": ["churn"], "ignore": ["spend"]}
SPEND_DATASET = {"data": make_customers(), "target": ["spend"], "ignore": ["churn"]}

CASES = {
    "mlp_table": build_request(**CHURN_DATASET, spec=MLP(epochs=2, hidden=(19, 5), members=3, dropout=0.2)),
    "mlp_one_hot": build_request(**SPEND_DATASET, spec=MLP(epochs=2, hidden=(33,), encoding="standard", members=1)),
    "mlp_multilabel": build_request(
        data=X, labels=MULTILABEL_TARGETS, spec=MLP(epochs=2, hidden=(), optimizer="momentum", members=2)
    ),
    "cnn_color": build_request(
        data=COLOR_IMAGES, labels=IMAGE_LABELS, spec=CNN(epochs=2, channels=(19, 5), hidden=(9,), shift=2)
    ),
    "cnn_grayscale": build_request(
        data=GRAYSCALE_IMAGES, labels=IMAGE_LABELS * 0.3, spec=CNN(epochs=2, kernel_size=4, members=2, dropout=0)
    ),
    "autoencoder_images": build_request(
        data=GRAYSCALE_IMAGES, spec=Autoencoder(epochs=2, code_size=3, hidden=(19, 7), dropout=0.1)
    ),
    "autoencoder_table": build_request(data=make_customers(), spec=Autoencoder(epochs=2)),
    "bp": build_request(data=X, labels=Y, spec=BP(epochs=2, hidden=(9, 3))),
    "perceptron_array": build_request(data=X.astype(np.uint8), labels=Y, spec=Perceptron(epochs=2)),
    "perceptron_table": build_request(**CHURN_DATASET, spec=Perceptron(epochs=2)),
    "adaline": build_request(data=X.astype(np.float64), labels=REGRESSION_TARGETS, spec=Adaline(epochs=2)),
    "competitive": build_request(data=make_customers(), spec=Competitive(epochs=2, units=17)),
    "som": build_request(data=X, spec=SOM(epochs=2, grid=(3, 7), topology="hexagonal")),
    "lvq": build_request(data=X, labels=Y, spec=LVQ(epochs=2, prototypes=11)),
    "bp_rprop": build_request(
        data=X, labels=MULTILABEL_TARGETS, spec=BP(epochs=2, hidden=(9,), optimizer="rprop", batch_size=50)
    ),
    "bp_lm": build_request(
        data=X, labels=REGRESSION_TARGETS, spec=BP(epochs=2, hidden=(9, 3), optimizer="lm", batch_size=50)
    ),
    "hopfield": build_request(data=(COLOR_IMAGES[:9] > 60).astype(np.uint8), spec=Hopfield()),
    "hopfield_storkey": build_request(data=(X > 60).astype(np.float32), spec=Hopfield(rule="storkey")),
    "elman": build_request(data=X[:, :3], spec=Elman(epochs=2, hidden=(19,), window=5, members=2)),
    "forecaster": build_request(
        data=X[:40, :3], spec=Forecaster(epochs=1, hidden=(19,), horizon=5, window=7, seasons=(3, 11), members=2)
    ),
}

WIDE_X, WIDE_Y = make_blobs(300, (301,), 21)
WIDE_DATASET = {"data": WIDE_X, "labels": WIDE_Y}

# These cases are large enough to be partitioned among 3 threads.
MULTITHREADED_CASES = {
    "mlp": build_request(**WIDE_DATASET, spec=MLP(epochs=2, batch_size=50, hidden=(70, 37), members=1, dropout=0.2)),
    "mlp_embedding": build_request(**CHURN_DATASET, spec=MLP(epochs=2, batch_size=101, hidden=(130, 37), members=1)),
    "mlp_ensemble": build_request(
        **WIDE_DATASET, spec=MLP(epochs=3, batch_size=50, hidden=(170,), members=5, encoding="embedding")
    ),
    "cnn": build_request(
        data=COLOR_IMAGES, labels=IMAGE_LABELS, spec=CNN(epochs=2, batch_size=25, channels=(37, 22), shift=1)
    ),
    "autoencoder": build_request(data=WIDE_X, spec=Autoencoder(epochs=2, batch_size=50)),
    "bp": build_request(**WIDE_DATASET, spec=BP(epochs=2, batch_size=50, hidden=(70,))),
    "perceptron": build_request(**WIDE_DATASET, spec=Perceptron(epochs=2, batch_size=101)),
    "adaline": build_request(**WIDE_DATASET, spec=Adaline(epochs=2, batch_size=101)),
    "competitive": build_request(data=WIDE_X, spec=Competitive(epochs=2, units=21)),
    "som": build_request(data=WIDE_X, spec=SOM(epochs=2, grid=(5, 7))),
    "lvq": build_request(**WIDE_DATASET, spec=LVQ(epochs=2, batch_size=101, prototypes=3)),
    "bp_rprop": build_request(**WIDE_DATASET, spec=BP(epochs=2, batch_size=50, hidden=(70,), optimizer="rprop")),
    "bp_lm": build_request(data=X, labels=Y, spec=BP(epochs=2, hidden=(37,), optimizer="lm")),
    "elman": build_request(data=WIDE_X[:, :2], spec=Elman(epochs=2, hidden=(37,), members=1)),
    "forecaster": build_request(data=WIDE_X[:40, :2], spec=Forecaster(epochs=1, members=1)),
}
