"""The zoo's TensorFlow files give what LiteRT's own interpreter gives, fed as they say."""

import numpy as np
import pytest
from PIL import Image

from tests.support.ready_files import card_for
from workers.core.specs import ModelSpec
from workers.engine.loaded import LoadedEngine

# What each file's metadata asks for.
FEEDS = {
    "mobilenet_v1": lambda pixels: (pixels.astype(np.float32) - 127.5) / 127.5,
    "mobilenet_v1_quant": lambda pixels: pixels,
    "ssd_mobilenet_v1_quant": lambda pixels: pixels,
}


def interpreted(path, pixels, feed):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    (image,) = interpreter.get_input_details()
    resized = Image.fromarray(pixels).resize(tuple(image["shape"][2:0:-1]), Image.BILINEAR)
    interpreter.set_tensor(image["index"], feed(np.asarray(resized))[None])
    interpreter.invoke()
    for output in interpreter.get_output_details():
        scale, zero = output["quantization"]
        yield output["name"], (interpreter.get_tensor(output["index"]) - 1.0 * zero) * (scale or 1)


@pytest.mark.parametrize(
    ("name", "keys"), [*((name, "") for name in FEEDS), ("mobilenet_v1_quant", "uint8")]
)
def test_a_card_that_names_only_the_file_equals_the_interpreter(name, keys, data, tmp_path):
    (file := tmp_path / f"{name}.tflite").symlink_to(data / "zoo" / file.name)
    text = 'task = "tensor"\nfile = "{}"\n' + (keys and f'dtypes.image = "{keys}"')
    with LoadedEngine(ModelSpec("tensor", str(card_for(file, text)))) as engine:
        for photo in sorted((data / "coco" / "images").iterdir())[:4]:
            pixels, ours = np.asarray(Image.open(photo).convert("RGB")), {}

            def keeping(graph, inputs, ours=ours):
                ours.update(engine.run(graph, inputs))
                return ours

            engine.model.predict(keeping, [pixels])
            for output, theirs in interpreted(file, pixels, FEEDS[name]):
                np.testing.assert_allclose(
                    ours[output], theirs, atol=0 if "quant" in name else 1e-5
                )
        assert str(engine.actual()) == f"litert {'int8' if 'quant' in name else 'fp32'} on CPU"
