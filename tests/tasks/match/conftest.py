import pytest

from workers.media.images import read_image


@pytest.fixture(scope="package")
def graffiti(data):
    return [read_image(data / "graffiti" / name) for name in ("graf1.png", "graf3.png")]


@pytest.fixture(params=["torch", "onnxruntime", "openvino"])
def backend(request):
    return request.param
