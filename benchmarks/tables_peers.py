"""The peers of `tables.py`, each at its default settings. Their times exclude reading the file."""

import warnings
from functools import partial
from typing import Any

import catboost
import lightgbm
import pandas as pd
from harness import handle_peer_call, time_call
from sklearn import metrics
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def build_model(library: str, task: str, numeric_columns: list[str], categorical_columns: list[str]) -> Any:
    is_classification = task == "classification"
    if library == "catboost":
        model_type = catboost.CatBoostClassifier if is_classification else catboost.CatBoostRegressor
        return model_type(cat_features=categorical_columns, verbose=False, allow_writing_files=False)
    if library == "lightgbm":
        model_type = lightgbm.LGBMClassifier if is_classification else lightgbm.LGBMRegressor
        return model_type(verbose=-1)

    preprocessor = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numeric_columns),
        (OneHotEncoder(handle_unknown="ignore"), categorical_columns),
    )
    if is_classification:
        return make_pipeline(preprocessor, MLPClassifier(random_state=0))
    regressor = TransformedTargetRegressor(MLPRegressor(random_state=0), transformer=StandardScaler())
    return make_pipeline(preprocessor, regressor)


def fit_libraries(
    libraries: list[str], train_path: str, test_path: str, target: str, task: str
) -> dict[str, dict[str, float]]:
    """Return the test error and the seconds that `fit` took, for each library."""
    train = pd.read_csv(train_path)
    test = pd.read_csv(test_path)
    # The splits are converted together so that both have the same categories.
    features = pd.concat([train, test]).drop(columns=target)
    categorical_columns = list(features.select_dtypes(exclude="number"))
    text_features = features[categorical_columns].astype(object).fillna("missing").astype(str)
    features[categorical_columns] = text_features.astype("category")
    numeric_columns = list(features.select_dtypes("number"))
    train_features = features[: len(train)]
    test_features = features[len(train) :]

    results = {}
    for library in libraries:
        model = build_model(library, task, numeric_columns, categorical_columns)
        seconds, _ = time_call(partial(model.fit, train_features, train[target]))
        if task == "regression":
            error = metrics.root_mean_squared_error(test[target], model.predict(test_features))
        elif train[target].nunique() == 2:
            error = 1 - metrics.roc_auc_score(test[target], model.predict_proba(test_features)[:, 1])
        else:
            error = metrics.log_loss(test[target], model.predict_proba(test_features), labels=model.classes_)
        results[library] = {"error": error, "seconds": seconds}
    return results


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    handle_peer_call(fit_libraries)
