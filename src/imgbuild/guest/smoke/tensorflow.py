"""TensorFlow places each operation itself; the tests read where it did."""

from typing import Any

import numpy as np
import tensorflow as tf

from . import reference as r

_EAGER = not tf.__version__.startswith("1.")
_IMAGE = np.array(r.IMAGE, np.float32).reshape(r.IMAGE_SHAPE)
_FILTER = np.array(r.FILTER, np.float32).reshape(r.FILTER_SHAPE)
_TABLE = np.array(r.TABLE, np.float32).reshape(r.TABLE_SHAPE)


def _kind(device: str) -> str:
    return "gpu" if "gpu" in device.lower() else "cpu"


def _convolve(weights: Any) -> Any:
    return tf.nn.conv2d(_IMAGE, weights, [1, 1, 1, 1], "VALID")


def _eager(tensor: Any) -> r.Result:
    return tensor.numpy().ravel().tolist(), _kind(tensor.backing_device)


def _in_session(tensor: Any, operation: str) -> r.Result:
    """Run an operation in a TensorFlow 1 session.

    The device is that of the partition that holds the operation.
    """
    metadata = tf.RunMetadata()
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        options = tf.RunOptions(output_partition_graphs=True)
        values = session.run(tensor, options=options, run_metadata=metadata)
    nodes = [node for graph in metadata.partition_graphs for node in graph.node]
    return values.ravel().tolist(), _kind(next(n.device for n in nodes if operation in n.op))


def conv2d() -> r.Result:
    output = _convolve(tf.Variable(_FILTER))
    return _eager(output) if _EAGER else _in_session(output, "Conv2D")


def embedding() -> r.Result:
    if not _EAGER:
        return _in_session(tf.nn.embedding_lookup(tf.Variable(_TABLE), r.IDS), "Gather")
    layer, ids = tf.keras.layers.Embedding(*r.TABLE_SHAPE), tf.constant(r.IDS)
    layer(ids)
    layer.set_weights([_TABLE])
    # Keras 2.0 to 2.3 keeps a layer's table on the CPU, so the device is that of a plain lookup.
    looked_up = tf.nn.embedding_lookup(tf.Variable(_TABLE), ids)
    np.testing.assert_array_equal(layer(ids).numpy(), looked_up.numpy())
    return _eager(looked_up)


def train_step() -> r.Result:
    weights = tf.Variable(_FILTER)
    if not _EAGER:
        step = tf.train.GradientDescentOptimizer(r.RATE).minimize(tf.nn.l2_loss(_convolve(weights)))
        with tf.control_dependencies([step]):
            trained = weights.read_value()
        return _in_session(trained, "Conv2DBackpropFilter")
    with tf.GradientTape() as tape:
        loss = tf.nn.l2_loss(_convolve(weights))
    gradient = tape.gradient(loss, weights)
    # On a GPU, recent optimisers compile their update with XLA, which needs ptxas and libdevice.
    tf.keras.optimizers.SGD(r.RATE).apply_gradients([(gradient, weights)])
    return weights.numpy().ravel().tolist(), _kind(gradient.backing_device)
