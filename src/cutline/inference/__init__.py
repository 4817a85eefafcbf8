"""Captioning with a model, on ONNX Runtime and without torch."""
