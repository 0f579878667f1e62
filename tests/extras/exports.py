"""Graphs as their frameworks export them: `python -m tests.extras.exports FRAMEWORK FOLDER`.

It runs in a process of its own, because the frameworks start threads and the sandbox forks.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def from_jax(folder):
    import jax
    import jax.numpy as jnp

    qkv, out = normal(32, 96) / 6, normal(32, 32) / 6

    def attention(x):
        centred = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
        q, k, v = (centred @ qkv).reshape(1, 10, 3, 4, 8).transpose(2, 0, 1, 3, 4)
        scores = jnp.where(jnp.tril(jnp.ones((10, 10), bool)), jnp.einsum("bthd,bshd->bhts", q, k) / 8**0.5, -1e4)
        return x + jnp.einsum("bhts,bshd->bthd", jax.nn.softmax(scores), v).reshape(x.shape) @ out

    x = normal(1, 10, 32)
    exported = jax.export.export(jax.jit(attention))(x)
    (folder / "attention.mlir").write_text(exported.mlir_module())
    (folder / "attention.mlirbc").write_bytes(exported.mlir_module_serialized)
    np.savez(folder / "attention.npz", x=x, y=attention(x))


def from_tensorflow(folder):
    import keras
    import tensorflow as tf

    def zipped(name):
        shutil.make_archive(folder / name, "zip", folder, name)

    keras.utils.set_random_seed(0)
    image = keras.Input((16, 16, 3), name="image")
    branches = [
        keras.layers.Conv2D(8, 3, padding="same", dilation_rate=rate, activation="relu")(image) for rate in (2, 4)
    ]
    features = keras.layers.SeparableConv2D(4, 3, padding="same", dilation_rate=2)(keras.layers.Concatenate()(branches))
    model = keras.Model(image, keras.layers.Dense(5)(keras.layers.Flatten()(features)))
    model.export(str(folder / "keras"), verbose=False)
    zipped("keras")
    x = normal(1, 16, 16, 3)
    np.savez(folder / "keras.npz", x=x, y=model(x))

    module = tf.Module()
    writes = tf.function(lambda x: (tf.io.write_file(str(folder / "written"), "text"), x)[1])
    module.serve = tf.function(lambda x: writes(x) + 1, input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(module, str(folder / "writer"), signatures=module.serve)
    zipped("writer")

    module = tf.Module()
    module.serve = tf.function(
        lambda x: (
            x
            + tf.raw_ops.RestoreV2(prefix="elsewhere", tensor_names=["x"], shape_and_slices=[""], dtypes=[tf.float32])[
                0
            ]
        ),
        input_signature=[tf.TensorSpec([2])],
    )
    tf.saved_model.save(module, str(folder / "restorer"), signatures=module.serve)
    zipped("restorer")

    module, vector = tf.Module(), [tf.TensorSpec([None, 3])]
    module.gain = tf.Variable(normal(3))
    scale = tf.function(lambda x: x * module.gain, input_signature=vector)
    split = tf.function(lambda x: {"low": tf.minimum(x, module.gain), "high": tf.nn.relu(x)}, input_signature=vector)
    tf.saved_model.save(module, str(folder / "two"), signatures={"scale": scale, "split": split})
    zipped("two")

    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 4], name="x")
        y = tf.nn.relu(x @ v1.get_variable("w", initializer=normal(4, 3)) + 1, name="y")
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(folder / "v1"), {"x": x}, {"y": y})
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
    zipped("v1")
    (folder / "frozen.pb").write_bytes(frozen.SerializeToString())
    (folder / "frozen.pbtxt").write_text(str(frozen))


def export(framework, folder):
    subprocess.run([sys.executable, "-m", __name__, framework, folder], check=True, timeout=300)
    return folder


if __name__ == "__main__":
    {"jax": from_jax, "tensorflow": from_tensorflow}[sys.argv[1]](Path(sys.argv[2]))
