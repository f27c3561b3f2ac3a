"""Start a server, train on the iris dataset, predict, and fetch the weights.

python examples/quickstart.py tests/data/iris.csv
"""

import sys
import tempfile

import neurond

csv_path = sys.argv[1]
flower = {"sepal_length": 6.3, "sepal_width": 2.9, "petal_length": 5.6, "petal_width": 1.8}

print("1. Start a private server")
# Without a server address, the client starts a server that saves its models in the `store` directory.
with tempfile.TemporaryDirectory() as store, neurond.Client(store=store) as client:
    print("2. Train (the first run compiles the kernels, which takes a few seconds)")
    model = client.train("iris", csv_path, target="species")
    print(f"   iris:{model.version} has accuracy {model.metrics['accuracy']:.3f} on {model.measured_on}")

    print(f"3. Predict {flower}")
    answer = client.predict("iris", [flower])
    print(f"   {answer.values[0]}, with probability {answer.probabilities.max():.3f}")

    print("4. Fetch the weights")
    weights = client.get_weights("iris")
    print(f"   {len(weights)} tensors for an ensemble of {model.spec.members} networks. The first network has:")
    for name, tensor in weights.items():
        if name.startswith("member0."):
            print(f"   {name} {tensor.shape}")
