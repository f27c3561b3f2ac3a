"""ONNX export. Requires the `onnx` extra."""
