"""From a fitted model to one small program, and from that to ONNX or C."""
