"""Run an export folder on the host, on emulated cores and in ONNX Runtime, and compare bits."""
