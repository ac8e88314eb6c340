import shutil
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from tests.support.indexing import (
    ENGINE,
    assert_same_index,
    noise,
    request,
    run_index,
    stored,
    tiny,
)
from tests.support.media import write_images, write_video
from tests.support.siglip import tiny_siglip_spec
from workers.core.errors import UsageError
from workers.core.frames import Sampling, UnreadableFrame
from workers.core.progress import Progress, listening
from workers.media.folders import ImageReader
from workers.media.scan import scan_all
from workers.media.video.reader import VideoReader
from workers.models.catalog import load_model
from workers.search.chunks import chunk_name
from workers.search.indexing import job
from workers.search.indexing.claims import Claims
from workers.search.indexing.job import index_folder
from workers.search.indexing.requests import Indexed
from workers.search.queries import Query, Searcher
from workers.search.status import FolderIndex
from workers.search.store import Store, stored_models


def status(root):
    return FolderIndex(root).refresh(scan_all(root)[0])


def states(root):
    return {path: source.state for path, source in status(root).sources.items()}


def best(root, picture, sources=None, **settings):
    with Searcher(root, engine=ENGINE, **settings) as searcher:
        return searcher.search(Query(images=(picture,)), sources or scan_all(root)[0]).hits


def test_a_second_run_does_only_what_is_new(footage):
    listing = sorted(footage.rglob("*"))
    assert states(footage) == {"clip.mp4": "none", "stills": "none"}
    assert run_index(footage)[0].embedded == 155
    assert sorted(footage.rglob("*")) == listing
    assert run_index(footage)[0].sampled == 0
    assert run_index(footage, keep_duplicates=False)[0].sampled == 0

    write_video(footage / "new.mp4", noise(7, seed=2))
    added = noise(1, seed=3)[0]
    Image.fromarray(added).save(footage / "stills" / "a first one.png")
    assert states(footage) == {"clip.mp4": "indexed", "new.mp4": "none", "stills": "changed"}
    assert run_index(footage)[0].embedded == 8
    assert best(footage, added)[0].file == "stills/a first one.png"
    shifted = best(footage, noise(5, seed=1)[2])[0]
    assert (shifted.file, shifted.ref.index) == ("stills/frame_2.png", 3)
    assert states(footage) == dict.fromkeys(("clip.mp4", "new.mp4", "stills"), "indexed")
    assert status(footage).engines[0].startswith("onnxruntime")


def test_a_stopped_run_is_searchable_and_continues(footage, tmp_path):
    write_video(footage / "long.mp4", noise(64 * 6, seed=2))
    with closing(index_folder(request(footage))) as events:
        next(event for event in events if isinstance(event, Indexed))
    done = status(footage).frames
    (store,) = map(Store, stored_models())
    store.refresh()
    finished = sum(entry.rows for source in store.sources() for entry in store.chunks_of(source))
    with Searcher(footage, engine=ENGINE) as searcher:
        sources = scan_all(footage)[0]
        assert searcher.search(Query(("a car",)), sources).searched == done > 0
        assert run_index(footage)[0].embedded == 539 - finished < 539
        assert searcher.search(Query(("a car",)), sources).searched == 539


def test_duplicates_are_skipped_and_scored_by_their_stand_in(tmp_path):
    first, second = noise(2)
    write_video(tmp_path / "f" / "a.mp4", [first] * 50 + [second] * 350, fps=10)
    summary, _ = run_index(tmp_path / "f", sampling=Sampling(fps=2), keep_duplicates=False)
    assert (summary.sampled, summary.embedded) == (80, 3)
    assert stored(tmp_path / "f")["a.mp4"][0] == [0, 50, 320]  # each chunk starts afresh
    with Searcher(tmp_path / "f", engine=ENGINE) as searcher:
        sources = scan_all(tmp_path / "f")[0]
        found = searcher.search(Query(images=(second,)), sources, top=2)
        frames, scores = searcher.curve(found.vector, sources[0])
    spans = {(hit.ref.index, round(hit.time, 6), hit.last) for hit in found.hits}
    assert spans == {(50, 5, 315), (320, 32, 395)}
    assert len(found.moments) == 1
    assert frames.tolist() == list(range(0, 400, 5))
    assert scores[:10].max() < scores[10:].min()


def test_a_corrupt_image_shifts_no_other_vector(tmp_path):
    pictures = noise(12)
    folder = write_images(tmp_path / "f", pictures)
    (folder / "frame_0.png").write_bytes(b"no image")
    (folder / "frame_4.png").write_bytes((folder / "frame_4.png").read_bytes()[:60])
    summary, notices = run_index(folder)
    assert summary.embedded == 10
    assert "frame_0.png" in notices
    assert "frame_4.png" in notices
    hit = best(folder, pictures[11])[0]
    assert (hit.ref.index, hit.file, hit.score) == (11, "frame_11.png", pytest.approx(1))


def test_unreadable_frames_are_named_by_each_run_and_tried_again(footage, monkeypatch, cli):
    def failing(frames):
        def read(reader, indices):
            for frame in frames(reader, indices):
                reason = f"Lost frame {frame.ref.index} of {reader.source.name}."
                yield UnreadableFrame(frame.ref, reason) if frame.ref.index in (3, 70) else frame

        return read

    with monkeypatch.context() as patch:
        for kind in (ImageReader, VideoReader):
            patch.setattr(kind, "frames", failing(kind.frames))
        assert run_index(footage)[0].embedded == 152
        patch.setattr(job, "open_pool", None)  # no engine is needed to tell
        errors = cli("index", footage, *tiny(), "--every", 1, expect=1).err
    assert "up to date" not in errors
    for lost in ("3 of clip.mp4", "70 of clip.mp4", "3 of stills"):
        assert errors.count(f"Lost frame {lost}") == 1
    assert run_index(footage)[0].embedded == 3
    found = stored(footage)
    assert (found["clip.mp4"][0], found["stills"][0]) == ([*range(150)], [*range(5)])
    assert "up to date" in cli("index", footage, *tiny(), "--every", 1).err


def test_a_run_takes_over_the_chunk_that_another_claimed_and_left(footage):
    store = Store(load_model(tiny_siglip_spec()).info.fingerprint)
    clip = scan_all(footage)[0][0]
    waited = []

    def hear(event):
        if isinstance(event, Progress) and event.stage.startswith("Waiting"):
            waited.append(status(footage).frames)
            other.close()

    with Claims(store) as other, listening(hear):
        assert other.take(chunk_name(clip.fingerprint, "every=1,all", 1))
        *_, summary = index_folder(request(footage))
    assert (waited, summary.embedded) == ([155 - 64 + 2], 155)  # with its preview
    assert not list(store.folder.glob("claims/*"))


def test_a_moved_folder_keeps_its_index_and_its_offline_marks(footage, tmp_path):
    write_video(footage / "other.mp4", noise(3, seed=5))
    run_index(footage)
    (footage / "other.mp4").unlink()
    expected, moved = stored(footage), footage.rename(tmp_path / "elsewhere")
    assert_same_index(stored(moved), expected)
    assert run_index(moved)[0].offline == ("other.mp4",)
    (moved / "clip.mp4").rename(moved / "renamed.mp4")
    shutil.copy(moved / "renamed.mp4", moved / "copy.mp4")
    summary, _ = run_index(moved)
    assert (summary.sampled, summary.offline) == (0, ("other.mp4",))
    hits = best(moved, noise(150)[70])[:2]
    assert {(h.ref.source.path, h.ref.index) for h in hits} == {
        ("renamed.mp4", 70),
        ("copy.mp4", 70),
    }


def test_only_pruning_deletes_an_offline_source(footage, tmp_path):
    run_index(footage)
    away = (footage / "clip.mp4").rename(tmp_path / "clip.mp4")
    assert run_index(footage)[0].offline == status(footage).offline == ("clip.mp4",)
    assert {hit.ref.source.path for hit in best(footage, noise(1)[0])} == {"stills"}
    away.rename(footage / "clip.mp4")
    assert run_index(footage)[0].sampled == 0

    (footage / "clip.mp4").rename(away)
    assert run_index(footage, prune=True)[0].pruned == 150
    assert status(footage).offline == ()
    away.rename(footage / "clip.mp4")
    assert states(footage)["clip.mp4"] == "none"


def test_pruning_spares_footage_that_another_folder_holds(footage, tmp_path):
    copy = shutil.copytree(footage, tmp_path / "copy")
    run_index(footage)
    assert run_index(copy)[0].sampled == 0
    (copy / "clip.mp4").unlink()
    assert run_index(copy, prune=True)[0].pruned == 0
    assert states(footage)["clip.mp4"] == "indexed"


def test_a_file_that_changed_since_it_was_listed_gives_no_hit(footage):
    run_index(footage)
    listed = scan_all(footage)[0]
    write_video(footage / "clip.mp4", noise(150, seed=9))
    assert {hit.ref.source.path for hit in best(footage, noise(1)[0], listed)} == {"stills"}
    Image.fromarray(noise(1)[0]).save(footage / "stills" / "frame_1.png")
    assert {hit.ref.index for hit in best(footage, noise(1)[0], listed)} == {0, 2, 3, 4}


def test_a_source_that_goes_in_mid_run_is_not_stored_as_done(footage, tmp_path):
    write_video(footage / "a.mp4", noise(64 * 8, seed=2))
    events = index_folder(request(footage))
    next(event for event in events if isinstance(event, Indexed))
    (footage / "a.mp4").rename(tmp_path / "a.mp4")
    assert any("a.mp4" in getattr(event, "text", "") for event in list(events))
    (tmp_path / "a.mp4").rename(footage / "a.mp4")
    assert states(footage) == {"a.mp4": "partial", "clip.mp4": "indexed", "stills": "indexed"}
    run_index(footage)
    assert stored(footage)["a.mp4"][0] == list(range(64 * 8))


def test_models_never_mix(footage):
    run_index(footage)
    with pytest.raises(UsageError, match="not indexed with"):
        best(footage, noise(1)[0], model=tiny_siglip_spec(1))
    first = stored(footage)
    assert run_index(footage, seed=1)[0].embedded == 155
    assert status(footage).model == tiny_siglip_spec(1)
    assert np.abs(stored(footage)["stills"][1] - first["stills"][1]).max() > 0.1
    for model in (None, tiny_siglip_spec(0)):
        assert best(footage, noise(5, seed=1)[3], model=model)[0].score == pytest.approx(1)


def test_a_damaged_chunk_is_made_again(footage, home):
    run_index(footage)
    expected = stored(footage)
    file = max(home.rglob("*.safetensors"), key=lambda file: file.stat().st_size)
    file.write_bytes(file.read_bytes()[:-500] + bytes(range(250)) * 2)
    summary, notices = run_index(footage)
    assert (summary.embedded, str(file) in notices) == (64, True)
    assert_same_index(stored(footage), expected)
