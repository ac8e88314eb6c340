"""The demo: a real search of the photographs that scikit-image ships."""

from __future__ import annotations

import importlib.util
from pathlib import Path

from guiapp.workspace import Workspace
from workers.core.errors import InputError
from workers.core.paths import data_dir
from workers.core.storage import write_bytes

QUERY = "a cat"
_PHOTOGRAPHS = """
    astronaut.png brick.png camera.png chelsea.png clock_motion.png coffee.png coins.png grass.png
    gravel.png horse.png hubble_deep_field.jpg moon.png motorcycle_left.png motorcycle_right.png
    page.png retina.jpg rocket.jpg
"""


def demo_folder() -> Path:
    """Copies of the photographs, apart from the test patterns that lie among them."""
    package = importlib.util.find_spec("skimage")  # found, but never imported
    shipped = Path(package.origin).parent / "data" if package and package.origin else None
    originals = [shipped / name for name in _PHOTOGRAPHS.split()] if shipped else []
    originals = [file for file in originals if file.is_file()]
    if not originals:
        raise InputError("The demo's photographs are missing.", "pip install scikit-image")
    folder = data_dir() / "demo" / "Sample photographs"
    for original in originals:
        copy = folder / original.name
        if not copy.exists() or copy.stat().st_size != original.stat().st_size:
            write_bytes(copy, original.read_bytes(), durable=False)
    return folder


def open_demo(workspace: Workspace) -> None:
    workspace.open_folder(demo_folder())
    if (panel := workspace.show_panel("search")) is not None:
        panel.indexing.index()
        workspace.search_field.setText(QUERY)
        panel.text_changed(now=True)
