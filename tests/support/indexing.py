"""Indexing with the tiny SigLIP, and looking at what was stored."""

import subprocess
import sys

import numpy as np

from tests.support import REPOSITORY
from tests.support.siglip import tiny_siglip, tiny_siglip_spec
from workers.core.frames import Sampling
from workers.core.progress import Notice, listening
from workers.core.specs import EngineSpec
from workers.media.scan import scan_all
from workers.search.indexing.job import index_folder
from workers.search.indexing.requests import EmbedSetup, IndexRequest
from workers.search.status import FolderIndex

ENGINE = EngineSpec("onnxruntime")


def tiny(seed=0):
    """The flags that choose the tiny model, with no trial of engines."""
    return "--model", tiny_siglip(seed), "--engine", "onnxruntime"


def request(root, *, engine=ENGINE, devices=(), ray="", seed=0, **settings):
    settings = {"sampling": Sampling(every=1), "keep_duplicates": True} | settings
    return IndexRequest(root, EmbedSetup(tiny_siglip_spec(seed), engine, devices, ray), **settings)


def run_index(root, **settings):
    """The job's summary, and the text of its notices."""
    events = []
    with listening(events.append):
        events.extend(index_folder(request(root, **settings)))
    return events[-1], "\n".join(event.text for event in events if isinstance(event, Notice))


def stored(root):
    """Each indexed source's embedded frames and their vectors, by path."""
    sources = scan_all(root)[0]
    index, found = FolderIndex(root), {}
    store = index.store(sources)
    for source in sources if store else ():
        layout = index.holdings(store, sources)[source.fingerprint].layout(store)
        if layout.entries:
            vectors = np.concatenate([store.read(entry).vectors for entry in layout.entries])
            at = layout.leaders
            found[source.path] = layout.frames[at].tolist(), vectors[layout.vector_numbers(at)]
    return found


def assert_same_index(found, expected):
    assert {path: frames for path, (frames, _) in found.items()} == {
        path: frames for path, (frames, _) in expected.items()
    }
    for path, (_, vectors) in expected.items():
        np.testing.assert_allclose(found[path][1], vectors, atol=1e-5)


def noise(count, seed=0, size=(48, 32)):
    """Blocky pictures that all differ clearly."""
    blocks = np.random.default_rng(seed).integers(0, 256, (count, 4, 4, 3), np.uint8)
    return list(blocks.repeat(size[1] // 4, axis=1).repeat(size[0] // 4, axis=2))


def start_command(*arguments, **settings):
    command = [sys.executable, REPOSITORY / "main.py", *arguments]
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | settings
    return subprocess.Popen([str(part) for part in command], **settings)
