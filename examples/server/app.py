"""Serves a page, and the output of the sample model that comes with ONNX Runtime."""

import numpy
import onnxruntime
from flask import Flask
from onnxruntime.datasets import get_example

app = Flask(__name__)
providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
model = onnxruntime.InferenceSession(get_example("sigmoid.onnx"), providers=providers)


@app.get("/scores")
def scores():
    (values,) = model.run(None, {"x": numpy.zeros((3, 4, 5), "float32")})
    return {"mean": float(values.mean()), "provider": model.get_providers()[0]}
