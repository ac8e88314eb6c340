"""Fine-tuning a transformers detector of the DETR kind.

`prepare` and `train` are programs. The window imports `flags`, `planning` and `trained`, so those,
and all that they import, stay free of torch.
"""
