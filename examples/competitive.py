"""Cluster the Palmer penguins, fit a self-organizing map to them, and classify them with LVQ.

python examples/competitive.py tests/data/penguins.csv
"""

import csv
import sys
import tempfile
from collections import Counter
from pathlib import Path

import neurond

IGNORED_COLUMNS = ["island", "sex", "year"]
GRID_HEIGHT = 7
GRID_WIDTH = 11


def cluster_penguins(client: neurond.Client, csv_path: Path) -> None:
    spec = neurond.Competitive(units=3)
    model = client.train("clusters", csv_path, ignore=["species", *IGNORED_COLUMNS], spec=spec)
    weights = client.get_weights("clusters")
    feature_names = [column.name for column in model.columns if column.role == "feature"]
    print("Cluster centers:", ", ".join(feature_names))
    for size, prototype in zip(weights["sizes"], weights["prototypes"], strict=True):
        print(f"{size:5} penguins near", ", ".join(f"{value:.1f}" for value in prototype))


def print_species_map(client: neurond.Client, csv_path: Path) -> None:
    spec = neurond.SOM(grid=(GRID_HEIGHT, GRID_WIDTH), topology="hexagonal")
    model = client.train("map", csv_path, ignore=["species", *IGNORED_COLUMNS], spec=spec)
    unit_indices = client.predict("map", csv_path).values.tolist()
    records = csv.DictReader(csv_path.read_text().splitlines())

    species_counts = [Counter() for _ in range(GRID_HEIGHT * GRID_WIDTH)]
    for unit_index, record in zip(unit_indices, records, strict=True):
        species_counts[unit_index][record["species"]] += 1
    symbols = []
    for counts in species_counts:
        most_frequent_species = max(counts, key=counts.get, default=".")
        symbols.append(most_frequent_species[0])

    print(f"\nMost frequent species of each unit; topographic error {model.metrics['topographic_error']:.1%}")
    for row in range(GRID_HEIGHT):
        indent = " " if row % 2 else ""  # odd rows of a hexagonal grid are offset
        print(indent + " ".join(symbols[row * GRID_WIDTH : (row + 1) * GRID_WIDTH]))


def classify_species(client: neurond.Client, csv_path: Path) -> None:
    spec = neurond.LVQ(prototypes=2)
    model = client.train("species", csv_path, target="species", ignore=IGNORED_COLUMNS, spec=spec)
    print(f"\nLVQ with 2 prototypes per species: accuracy {model.metrics['accuracy']:.1%} on {model.measured_on}")


def main() -> None:
    csv_path = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as store, neurond.Client(store=store) as client:
        cluster_penguins(client, csv_path)
        print_species_map(client, csv_path)
        classify_species(client, csv_path)


if __name__ == "__main__":
    main()
