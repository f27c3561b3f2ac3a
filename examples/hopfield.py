"""Store 1 handwritten digit per class in a Hopfield network, flip 15% of the pixels, and recall the digits.

python examples/hopfield.py mnist.npz
"""

import sys
import tempfile

import numpy as np

import neurond

mnist = np.load(sys.argv[1])
_, first_indices = np.unique(mnist["y_train"], return_index=True)
digits = mnist["x_train"][first_indices] > 127  # boolean, shape (10, 28, 28)
flip_mask = np.random.default_rng(0).random(digits.shape) < 0.15
noisy_digits = digits ^ flip_mask

with tempfile.TemporaryDirectory() as store, neurond.Client(store=store) as client:
    for rule in ("hebb", "storkey", "pseudo-inverse"):
        client.train("digits", digits, spec=neurond.Hopfield(rule=rule))
        recalled_digits = client.predict("digits", noisy_digits).values
        exact_count = (recalled_digits == digits).all(axis=(1, 2)).sum()
        print(f"{rule}: {exact_count} of 10 recalled exactly")

# The noisy 3 on the left, and the output of the pseudo-inverse rule on the right.
for row in np.hstack([noisy_digits[3], recalled_digits[3]]):
    print("".join("#" if pixel else " " for pixel in row))
