"""Turns each kind of trained network into ONNX, keeping the original to compare with."""
