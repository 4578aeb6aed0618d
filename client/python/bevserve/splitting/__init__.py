"""Cuts a whole ONNX model at its pooling, for `bevtools split`."""
