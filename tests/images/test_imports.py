"""The import test refuses none of the most used data and ML packages."""

import pytest

pytestmark = pytest.mark.every_image

# Model-chosen, by how commonly they are used. Each is beside the framework that it needs.
PACKAGES = {
    (
        "cuda",
        "12.8",
    ): """numpy pandas scipy scikit-learn matplotlib seaborn plotly pillow pyarrow polars
        duckdb xarray dask numba statsmodels sympy networkx h5py tables zarr openpyxl sqlalchemy
        psycopg2-binary pymongo redis boto3 s3fs fsspec google-cloud-storage google-cloud-bigquery
        azure-storage-blob requests httpx aiohttp fastapi uvicorn flask gunicorn pydantic pyyaml
        protobuf grpcio tqdm joblib beautifulsoup4 lxml nltk spacy gensim opencv-python-headless
        scikit-image imageio librosa soundfile lightgbm catboost optuna shap imbalanced-learn
        mlflow wandb tensorboard ray pyspark jupyterlab ipykernel streamlit gradio altair bokeh
        geopandas shapely openai anthropic langchain tiktoken onnx onnxruntime faiss-cpu
        hydra-core""",
    ("torch", "2.8.0"): """torchvision torchaudio transformers tokenizers datasets huggingface-hub
        safetensors accelerate peft diffusers sentence-transformers sentencepiece timm einops
        lightning torchmetrics xgboost""",
    ("tensorflow", "2.19.1"): "tensorflow keras tf-keras",
}


def test_there_are_a_hundred():
    assert len({name for names in PACKAGES.values() for name in names.split()}) == 100


@pytest.mark.parametrize(("framework", "version"), PACKAGES)
def test_each_imports_as_an_ordinary_user(building, framework, version):
    names = PACKAGES[framework, version].split()
    row = {"framework": framework, "version": version, "archs": [80], "packages": names}
    row |= {"user": "app", "workdir": "/app"}
    with building(None, f"{framework}-{version}", row=row) as project:
        statuses = {test["name"]: test["status"] for test in project.cell["tests"]}
    assert {name: statuses.get(f"import {name}") for name in names} == dict.fromkeys(
        names, "passed"
    )
