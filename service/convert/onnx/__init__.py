"""ONNX into the IR, node by node. Only `intake` and `external` can be imported without the extra."""
