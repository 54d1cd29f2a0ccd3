"""Train a Conv2D model in a real notebook kernel, and see that TensorBoard starts."""

import os
import re
import subprocess
import tempfile
import urllib.request

import nbclient
import nbformat

TRAIN = """
import numpy as np, tensorflow as tf
tf.keras.utils.set_random_seed(0)
layers = tf.keras.layers
model = tf.keras.Sequential([layers.Conv2D(4, 3), layers.Flatten(), layers.Dense(1)])
model.compile("adam", "mse")
loss = model.fit(np.random.rand(16, 8, 8, 1), np.ones(16), epochs=5, verbose=0).history["loss"]
assert loss[-1] < loss[0], loss
"""

assert os.getuid() != 0
notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(TRAIN)])
nbclient.execute(notebook, kernel_name="python3", timeout=300)

command = ["tensorboard", "--logdir", tempfile.mkdtemp(), "--host", "127.0.0.1", "--port", "0"]
with subprocess.Popen([*command, "--load_fast=false"], stderr=subprocess.PIPE, text=True) as board:
    try:
        addresses = (re.search(r"http://127\.0\.0\.1:\d+/", line) for line in board.stderr)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert b"TensorBoard" in direct.open(next(filter(None, addresses))[0], timeout=60).read()
    finally:
        board.terminate()
