"""Train a BP network on the iris dataset with 3 optimizers, each until its mean squared error is below 0.01.

python examples/optimizers.py tests/data/iris.csv
"""

import sys
import tempfile

import neurond

csv_path = sys.argv[1]

with tempfile.TemporaryDirectory() as store, neurond.Client(store=store) as client:
    for optimizer in ("sgd", "rprop", "lm"):  # "lm" is Levenberg-Marquardt
        spec = neurond.BP(optimizer=optimizer, target_error=0.01)
        model = client.train("iris", csv_path, target="species", spec=spec)
        print(f"{optimizer}: {model.history[-1].epoch} epochs, validation accuracy {model.metrics['accuracy']:.1%}")
