"""The peer of `intervals.py`: 1 LightGBM model for each bound, with the quantile objective and default settings."""

import warnings

import lightgbm
import pandas as pd
from harness import handle_peer_call


def convert_text_column(column: pd.Series) -> pd.Series:
    """Return dates as days, and other text as a category."""
    try:
        return (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")).dt.days
    except ValueError, OverflowError:
        return column.astype("category")


def predict_interval(train_path: str, test_path: str, target: str, coverage: float) -> list[list[float]]:
    """Return the targets of the test rows, and their lower and upper bounds."""
    train = pd.read_csv(train_path)
    test = pd.read_csv(test_path)
    features = pd.concat([train, test], ignore_index=True).drop(columns=target)
    for name in features.select_dtypes(exclude=["number", "bool"]):
        features[name] = convert_text_column(features[name])
    bounds = []
    for probability in ((1 - coverage) / 2, (1 + coverage) / 2):
        model = lightgbm.LGBMRegressor(objective="quantile", alpha=probability, n_jobs=1, verbose=-1)
        model.fit(features[: len(train)], train[target])
        bounds.append(model.predict(features[len(train) :]).tolist())
    return [test[target].tolist(), *bounds]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    handle_peer_call(predict_interval)
