"""The baseline for indexing: embed every sampled frame with transformers, and answer one query.

Its arguments are the model, the query, a JSON file of each video's frames, and the .npz to write.
"""

import json
import sys
import time
from pathlib import Path

import av
import numpy as np
import torch
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer


def main(name, query, frames, output):
    model, processor = AutoModel.from_pretrained(name), AutoImageProcessor.from_pretrained(name)

    def embed(images):
        inputs = processor(images=images, return_tensors="pt")
        return list(model.get_image_features(**inputs).pooler_output)

    start, vectors = time.perf_counter(), []
    for path, indices in json.loads(Path(frames).read_text()).items():
        wanted, batch = set(indices), []
        with av.open(path) as video:
            for index, frame in enumerate(video.decode(video=0)):
                if index in wanted:
                    batch.append(frame.to_image())
                if len(batch) == 16:
                    vectors, batch = vectors + embed(batch), []
        vectors += embed(batch) if batch else []
    seconds = time.perf_counter() - start
    vectors = torch.nn.functional.normalize(torch.stack(vectors), dim=1)
    np.savez(output, vectors=vectors.numpy(), seconds=seconds)
    if query:
        tokenizer = AutoTokenizer.from_pretrained(name)
        text = tokenizer([query], padding="max_length", max_length=64, return_tensors="pt")
        print((vectors @ model.get_text_features(text["input_ids"]).pooler_output[0]).topk(5))


if __name__ == "__main__":
    with torch.inference_mode():
        main(*sys.argv[1:])
