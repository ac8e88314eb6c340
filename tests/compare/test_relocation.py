"""What is stored finds its images again, when footage comes back or its frames are renumbered."""

import json
import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support import REPOSITORY
from tests.support.comparing import colour_folder, finish, mask_plan, until
from workers.compare import saved
from workers.compare.gate import Gate
from workers.compare.optimize.footage import Footage, frame_name
from workers.compare.optimize.request import MendRequest
from workers.compare.plan import Plan
from workers.compare.relocation import Move, as_stored, moved
from workers.compare.report import write_report
from workers.compare.saved import Status
from workers.compare.summary import failures
from workers.compare.sweep import ResumeRequest, SweepRequest, resume, sweep
from workers.compare.tracing import stored
from workers.core.errors import InputError
from workers.core.frames import FrameRef, FrameSet, Source
from workers.core.paths import cache_dir
from workers.core.specs import EngineSpec, ModelSpec
from workers.core.storage import content_key
from workers.graph.variants.saved import SavedVariant
from workers.media.inputs import open_source, read_frame, resolve_input
from workers.media.listing import listing_of

SAMPLES = REPOSITORY / "tests" / "samples"
CAT, DOG = np.ones((2, 2)), np.full((2, 2), 2)


def forget():
    shutil.rmtree(cache_dir())
    listing_of.cache_clear()


def add_pages(path, count=2):
    first, *rest = (Image.new("RGB", (8, 8), (page, 9, 9)) for page in range(count))
    first.save(path, save_all=True, append_images=rest)


def files_of(found):
    return [read_frame(found.plan.refs(number)[0]).file for number in range(len(found.plan))]


@pytest.mark.parametrize("how", ["continue", "the same request", "back before the end"])
def test_a_sweep_continues_when_its_footage_is_back(tmp_path, how):
    request = SweepRequest(mask_plan(tmp_path, [(CAT, DOG)] + [(CAT, CAT)] * 39))
    events = sweep(request)
    done = until(events, 1).done
    (tmp_path / "footage").rename(tmp_path / "away")
    if how == "back before the end":
        until(events, done + 10)
        (tmp_path / "away").rename(tmp_path / "footage")
    broken = finish(events)
    assert broken.can_continue and failures(broken, Gate())
    assert broken.result(0, 1) is not None, "the worst frame keeps its picture"

    if how != "back before the end":
        (tmp_path / "away").rename(tmp_path / "footage")
    folder = broken.entry.folder
    found = finish(sweep(request) if how == "the same request" else resume(ResumeRequest(folder)))
    assert found.entry.folder == folder and not found.can_continue
    assert (found.status == Status.JUDGED).all() and not failures(found, Gate(0.9))


def test_a_damaged_image_leaves_a_sweep_finished(tmp_path):
    plan = mask_plan(tmp_path, [(CAT, CAT)] * 2, lambda f: (f / "frame_1.png").write_bytes(b"no"))
    assert finish(sweep(SweepRequest(plan))).entry.finished


def test_version_1_and_its_traces_find_their_images_among_newly_listed_files(tmp_path):
    footage = colour_folder(tmp_path / "footage", 3, dark=[1])
    then = open_source(footage)  # with only PNGs, it is as the first release listed it
    folder = shutil.copytree(SAMPLES / "comparison-v1", saved.comparisons_dir() / "old")
    plan = json.loads((folder / saved.PLAN).read_text())
    plan["sets"][0]["source"] |= {"root": str(footage), "fingerprint": then.fingerprint}
    (folder / saved.PLAN).write_text(json.dumps(plan))
    (folder / "traces").mkdir()
    trace = folder / "traces" / f"{content_key([(then.fingerprint, 1)])}-1.json"
    shutil.copy(SAMPLES / "trace-v1" / "trace.json", trace)
    Image.new("RGB", (8, 8)).save(footage / "a.tga")
    forget()

    now, found = open_source(footage), saved.open_comparison(folder)
    assert [found.plan.refs(n) for n in range(3)] == [(FrameRef(now, n),) for n in (1, 2, 3)]
    assert files_of(found) == [found.files[number] for number in range(3)]
    traced = [bool(stored.load_trace(found.entry, 1, [FrameRef(now, n)])) for n in range(4)]
    assert traced == [False, False, True, False]
    indices, values = saved.frame_agreement([now])[now.fingerprint]
    assert indices[values < 0.5].tolist() == [2]
    page = write_report(found, tmp_path / "out").read_text()
    assert "No picture" not in page and "kept no list" in page


def test_images_are_found_by_name_with_no_cache_after_the_folder_changes(tmp_path):
    request, footage = SweepRequest(mask_plan(tmp_path, [(CAT, CAT)] * 6)), tmp_path / "footage"
    with closing(sweep(request)) as events:
        folder = until(events, 1).folder
    add_pages(footage / "a.tif")
    forget()
    found = finish(resume(ResumeRequest(folder)))
    assert files_of(found) == [found.files[n] for n in range(6)] and not failures(found, Gate(1))
    assert found.plan.sets[0].indices.tolist() == [2, 3, 4, 5, 6, 7]

    (footage / "frame_1.png").unlink()
    Image.new("RGB", (8, 8), "red").save(footage / "frame_3.png")
    forget()
    found = saved.open_comparison(folder, [open_source(footage.rename(tmp_path / "moved"))])
    for number in (0, 2, 4, 5):
        assert read_frame(found.plan.refs(number)[0]).file == f"frame_{number}.png"
    for number in (1, 3):
        with pytest.raises(InputError):
            read_frame(found.plan.refs(number)[0])


@given(st.lists(st.booleans(), min_size=1, max_size=9), st.sampled_from(["segment", "match"]))
def test_a_sample_keeps_its_number_whichever_images_are_gone(kept, task):
    old = Source(REPOSITORY, ".", "frames", len(kept), 8, 8, 0, "old")
    numbers = np.where(kept, np.cumsum(kept) + 2, -1)
    moves = [Move(old, replace(old, frames=20, fingerprint="new"), numbers)]
    plan = Plan(task, (), (FrameSet(old, np.arange(len(kept))),))
    now = moved(plan, moves)
    assert len(now) == len(plan)
    for number in range(len(plan)):
        refs, there = now.refs(number), all(kept[ref.index] for ref in plan.refs(number))
        assert tuple(as_stored(ref, moves) for ref in refs) == plan.refs(number)
        assert (refs[0].source != old) == there


def test_a_variant_is_never_checked_on_its_own_images_whatever_their_numbers(tmp_path):
    footage = colour_folder(tmp_path / "footage", 6)
    by_number = f"{footage}#1"  # as the first release recorded it
    Image.new("RGB", (8, 8)).save(footage / "a.tga")
    add_pages(footage / "z.tif")
    by_name = [frame_name(FrameRef(open_source(footage), index)) for index in (3, 8)]
    Image.new("RGB", (8, 8)).save(footage / "b.tga")
    variant = SavedVariant("v", "int8", "segment", "", "", (), "", (by_number,), tuple(by_name))

    (frames,) = sets = tuple(resolve_input(footage)[0])
    parts = Footage(MendRequest(ModelSpec("segment", ""), EngineSpec("x"), "", sets))
    parts.recall(variant)
    parts.learn_from([])  # any frame that played no part may now check
    names = listing_of(frames.source).names
    used = set(names) - {names[index] for index in parts.fresh()[0].indices}
    assert used == {"frame_1.png", "frame_2.png", "z.tif#1"}
