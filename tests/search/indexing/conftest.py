import pytest

from tests.support.indexing import noise
from tests.support.media import write_images, write_video


@pytest.fixture
def footage(tmp_path):
    """A video of three chunks, and a folder of five images."""
    root = tmp_path / "footage"
    write_video(root / "clip.mp4", noise(150))
    write_images(root / "stills", noise(5, seed=1))
    return root
