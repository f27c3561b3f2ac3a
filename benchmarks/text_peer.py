"""The peer of `text.py`: TF-IDF with a linear model whose regularization is selected on a validation split."""

import warnings
from functools import partial
from statistics import median
from typing import Any

import pandas as pd
from harness import handle_peer_call, time_call
from sklearn import metrics
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, ShuffleSplit, train_test_split
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

REGULARIZATION_STRENGTHS = (3, 1, 0.3, 0.1, 0.03, 0.01)
# A word, or 1 character of a script that has no spaces.
TOKEN_PATTERN = r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+"


def write_split(path: str, train_path: str, test_path: str) -> None:
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    train, test = train_test_split(table, test_size=0.25, random_state=0)
    train.to_csv(train_path, index=False)
    test.to_csv(test_path, index=False)


def read_table(path: str, text_columns: list[str]) -> pd.DataFrame:
    return pd.read_csv(path).fillna(dict.fromkeys(text_columns, ""))


def fit_pipeline(features: pd.DataFrame, labels: pd.Series, task: str, text_columns: list[str]) -> Pipeline:
    """Return the fitted pipeline. The rows are vectorized once, and not again for each candidate."""
    transformers: list[tuple[str, Any, Any]] = []
    for name in text_columns:
        words = TfidfVectorizer(token_pattern=TOKEN_PATTERN, ngram_range=(1, 2), min_df=2, sublinear_tf=True)
        characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), min_df=2, sublinear_tf=True)
        transformers += [(f"{name} words", words, name), (f"{name} characters", characters, name)]
    others = features.drop(columns=text_columns)
    numeric_encoder = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    transformers += [
        ("numbers", numeric_encoder, list(others.select_dtypes("number"))),
        ("categories", OneHotEncoder(handle_unknown="ignore"), list(others.select_dtypes(exclude="number"))),
    ]
    vectorizer = ColumnTransformer(transformers, sparse_threshold=1)
    split = ShuffleSplit(1, test_size=0.2, random_state=0)
    if task == "regression":
        search = GridSearchCV(Ridge(), {"alpha": [10, *REGULARIZATION_STRENGTHS[:-1]]}, scoring="r2", cv=split)
    else:
        grid = {"C": [1 / strength for strength in REGULARIZATION_STRENGTHS]}
        scoring = "roc_auc" if task == "binary" else "neg_log_loss"
        search = GridSearchCV(LogisticRegression(max_iter=300), grid, scoring=scoring, cv=split)
    search.fit(vectorizer.fit_transform(features), labels)
    return make_pipeline(vectorizer, search.best_estimator_)


def measure_pipeline(
    train_path: str, test_path: str, target: str, task: str, text_columns: list[str], records: list[dict[str, Any]]
) -> dict[str, float]:
    """Return the test error, the training time, and the median time to predict 1 of `records`, if there are any."""
    train = read_table(train_path, text_columns)
    test = read_table(test_path, text_columns)
    seconds, pipeline = time_call(partial(fit_pipeline, train.drop(columns=target), train[target], task, text_columns))
    if task == "regression":
        error = metrics.root_mean_squared_error(test[target], pipeline.predict(test))
    elif task == "binary":
        error = 1 - metrics.roc_auc_score(test[target], pipeline.predict_proba(test)[:, 1])
    else:
        error = metrics.log_loss(test[target], pipeline.predict_proba(test), labels=pipeline.classes_)
    result = {"error": error, "seconds": seconds}
    if records:
        # A data frame would take more time than the prediction, so the vectorizers get the text directly.
        vectorizers = [(name, step) for name, step, _ in pipeline[0].transformers_[:2]]
        text_pipeline = make_pipeline(FeatureUnion(vectorizers), pipeline[1])
        calls = [partial(text_pipeline.predict_proba, list(record.values())) for record in records]
        result["record_seconds"] = median(time_call(call)[0] for call in calls)
    return result


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    handle_peer_call(write_split, measure_pipeline)
