"""Writing small ONNX models in ONNX's text form, and comparing them with ONNX Runtime without the product's checker."""

import io
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from api_schemas import InspectOptions
from service.convert.onnx import importer, loading
from service.formats import tflite
from tests.graphs import run


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def model(text, opset=18, **constants):
    """`text` is a graph without its name. Numbers in lists become int64, and others float32."""
    others = "".join(f', "{domain}": 1' for domain in ("com.microsoft", "ai.onnx.ml") if domain in text)
    parsed = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}{others}]> test {text}')
    for name, given in constants.items():
        array = np.float32(given) if isinstance(given, float) else np.asarray(given)
        parsed.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return parsed.SerializeToString()


def convolutional(batch="N"):
    return model(
        f"""(float[{batch}, 3, 8, 8] image) => (float[{batch}, 4, 4, 4] mask) {{
            wide = Conv <pads = [1, 1, 1, 1]> (image, first, bias)
            active = Relu (wide)
            small = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (active)
            mask = Conv (small, second)
        }}""",
        first=normal(32, 3, 3, 3),
        bias=normal(32),
        second=normal(4, 32, 1, 1),
    )


def with_external_data(data, location="weights.data"):
    """The model without its weights, and the file that has them."""
    parsed, weights = onnx.load_model_from_string(data), b""
    for tensor in parsed.graph.initializer:
        onnx.external_data_helper.set_external_data(tensor, location, len(weights), len(tensor.raw_data))
        weights += tensor.raw_data
        tensor.ClearField("raw_data")
    return parsed.SerializeToString(), weights


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def imported(data):
    """The bytes of the .tflite that the translations make, before any rewrite."""
    with tempfile.TemporaryDirectory() as name:
        (path := Path(name, "model")).write_bytes(data)
        tflite.write(importer.to_model(loading.load(path), path.parent, InspectOptions()), path)
        return path.read_bytes()


def session_for(data):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(data, options)


def on_onnx_runtime(data, inputs):
    session = session_for(data)
    return session.run(None, {each.name: array for each, array in zip(session.get_inputs(), inputs, strict=True)})


def assert_agrees(data, converted, *feeds, within=1e-4):
    """Each feed is a list of inputs, in the model's order."""
    for xnnpack in (False, True):
        outputs = run(converted, feeds, xnnpack)
        assert isinstance(outputs, list), outputs
        for inputs, found in zip(feeds, outputs, strict=True):
            for want, got in zip(on_onnx_runtime(data, inputs), found, strict=True):
                assert (got.shape, got.dtype) == (want.shape, want.dtype)
                np.testing.assert_allclose(got, want, rtol=0, atol=within * np.abs(want).max(initial=1))
