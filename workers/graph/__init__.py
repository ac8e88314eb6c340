"""ONNX in, ONNX out: export, quantization, fp16 and other rewrites. It starts no process."""
