"""A scikit-learn pipeline with LightGBM behind FastAPI. `fastapi_app.py TRAIN_CSV` trains it, and uvicorn serves it."""

import os
import pickle
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pandas as pd
from fastapi import FastAPI
from lightgbm import LGBMClassifier
from pydantic import BaseModel
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

PIPELINE_PATH = Path(os.environ["PIPELINE_PATH"])


class PredictRequest(BaseModel):
    records: list[dict[str, float | str | None]]


@asynccontextmanager
async def load_pipeline(application):
    application.state.pipeline = pickle.loads(PIPELINE_PATH.read_bytes())
    yield


app = FastAPI(lifespan=load_pipeline)


# A coroutine is faster here than a function, which FastAPI would run in a thread.
@app.post("/predict")
async def predict_records(request: PredictRequest) -> dict:
    pipeline = app.state.pipeline
    labels = pipeline.classes_.tolist()
    predictions = [
        {"value": labels[row.argmax()], "probabilities": dict(zip(labels, row.tolist(), strict=True))}
        for row in pipeline.predict_proba(pd.DataFrame(request.records))
    ]
    return {"predictions": predictions}


def train_pipeline(train_path):
    features = pd.read_csv(train_path, na_values="?")
    labels = features.pop(features.columns[-1])
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    text_columns = features.select_dtypes(exclude="number").columns.tolist()
    transformer = make_column_transformer((encoder, text_columns), remainder="passthrough")
    pipeline = make_pipeline(transformer, LGBMClassifier(n_jobs=1, verbose=-1))
    PIPELINE_PATH.write_bytes(pickle.dumps(pipeline.fit(features, labels)))


if __name__ == "__main__":
    train_pipeline(sys.argv[1])
