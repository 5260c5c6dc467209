"""Three readings of one machine program: interpreter, C and ONNX. None of them decides anything numeric."""
