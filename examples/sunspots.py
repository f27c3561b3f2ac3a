"""Train on the yearly sunspot counts up to 1920, evaluate on the later years, and forecast the next solar cycle.

python examples/sunspots.py sunspots_yearly.csv

The file has a header and 2 columns: the year and the sunspot count.
"""

import sys
import tempfile

import numpy as np

import neurond

LAST_TRAINING_YEAR = 1920

years, counts = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1, unpack=True)

with tempfile.TemporaryDirectory() as store, neurond.Client(store=store) as client:
    model = client.train("sunspots", counts[years <= LAST_TRAINING_YEAR], spec=neurond.Elman())

    # Predicting the first test year requires the `window` years before it.
    evaluation = client.evaluate("sunspots", counts[years > LAST_TRAINING_YEAR - model.spec.window])
    print(f"{evaluation.rows} test years, 1 step ahead: RMSE {evaluation.metrics['rmse']:.1f}")
    print(f"Baseline that repeats the last value: RMSE {evaluation.baseline['rmse']:.1f}")

    forecast = client.forecast("sunspots", counts, horizon=11)
    for step, count in enumerate(forecast.values, start=1):
        bar = "#" * round(count / 3)
        print(f"{years[-1] + step:.0f} {count:6.1f} {bar}")
