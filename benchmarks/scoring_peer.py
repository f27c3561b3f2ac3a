"""The peer of `scoring.py`: pandas with CatBoost.

Usage: `scoring_peer.py train CSV MODEL` or `scoring_peer.py score CSV MODEL [--probabilities]`.
"""

import sys

import pandas as pd
from catboost import CatBoostClassifier

TARGET_COLUMN = "income"


def train_model(csv_path: str, model_path: str) -> None:
    frame = pd.read_csv(csv_path)
    labels = frame.pop(TARGET_COLUMN)
    categorical_columns = list(frame.select_dtypes(exclude="number"))
    model = CatBoostClassifier(cat_features=categorical_columns, verbose=False, allow_writing_files=False)
    model.fit(frame, labels)
    model.save_model(model_path)


def score_rows(csv_path: str, model_path: str, include_probabilities: bool) -> None:
    model = CatBoostClassifier().load_model(model_path)
    column_names = model.feature_names_
    # With the category dtype, pandas parses text and CatBoost hashes it several times faster.
    dtypes = {column_names[index]: "category" for index in model.get_cat_feature_indices()}
    frame = pd.read_csv(csv_path, usecols=column_names, dtype=dtypes)
    probabilities = model.predict_proba(frame)
    output = pd.DataFrame({"prediction": model.classes_[probabilities.argmax(1)]})
    if include_probabilities:
        output[[f"probability_{label}" for label in model.classes_]] = probabilities.astype("float32")
    output.to_csv(sys.stdout, index=False)


def main() -> None:
    match sys.argv[1:]:
        case ["train", csv_path, model_path]:
            train_model(csv_path, model_path)
        case ["score", csv_path, model_path, *flags]:
            score_rows(csv_path, model_path, include_probabilities="--probabilities" in flags)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
