"""Networks that were trained elsewhere, read from ONNX."""
