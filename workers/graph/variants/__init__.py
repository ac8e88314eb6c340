"""Variants: recorded ONNX-to-ONNX recipes that keep the model's node and tensor names.

`recipe` and `saved` are light enough for the window; the other modules import onnx.
"""
