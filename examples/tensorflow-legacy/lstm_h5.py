"""Train an LSTM, and save and load it as .h5. Both break with today's NumPy and h5py."""

import tempfile

import numpy as np
import tensorflow as tf

tokens = np.arange(40).reshape(8, 5) % 10
layers = tf.keras.layers
model = tf.keras.Sequential([layers.Embedding(10, 4), layers.LSTM(3), layers.Dense(1)])
model.compile("adam", "mse")
model.fit(tokens, np.ones(8), verbose=0)

with tempfile.TemporaryDirectory() as folder:
    model.save(folder + "/model.h5")
    loaded = tf.keras.models.load_model(folder + "/model.h5")
np.testing.assert_allclose(loaded.predict(tokens), model.predict(tokens), rtol=1e-5)
