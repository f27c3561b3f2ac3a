"""Train a multilayer perceptron on MNIST's 60,000 handwritten digits, and evaluate it on the 10,000 test images.

python examples/mnist.py mnist.npz
"""

import sys
import tempfile

import numpy as np

import neurond

mnist = np.load(sys.argv[1])
# An MLP takes 1 row per example, so each 28x28 image is flattened.
train_rows = mnist["x_train"].reshape(-1, 28 * 28)
test_rows = mnist["x_test"].reshape(-1, 28 * 28)

with tempfile.TemporaryDirectory() as store, neurond.Client(store=store) as client:
    model = client.train("digits", train_rows, mnist["y_train"], spec=neurond.MLP(hidden=(128,), epochs=10))
    print(f"Trained in {model.seconds:.1f} s; accuracy {model.metrics['accuracy']:.2%} on {model.measured_on}")

    evaluation = client.evaluate("digits", test_rows, mnist["y_test"])
    print(f"Test accuracy: {evaluation.metrics['accuracy']:.2%}")
