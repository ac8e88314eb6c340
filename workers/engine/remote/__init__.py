"""Backends on a host. Models, export and quantization stay here; only sessions run there.

`agent` is the part that is sent to the host, and `backend.connect` is the way in.
"""
