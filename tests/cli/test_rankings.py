import pytest

from tests.support.indexing import noise, tiny
from tests.support.media import write_images, write_video
from tests.support.siglip import tiny_siglip


@pytest.fixture
def rankings(cli):
    def run(source, other, *flags, **more):
        return cli("rankings", source, *tiny(), "--engine", f"onnxruntime:{other}", *flags, **more)

    return run


def places(hits):
    return [(hit["source"], hit["index"], hit["file"], hit["time"]) for hit in hits]


def test_each_engine_ranks_as_a_search_on_it_does(cli, rankings, tmp_path):
    root = tmp_path / "footage"
    write_video(root / "clip.mp4", noise(8), fps=2)
    write_images(root, noise(4, seed=1))
    found = rankings(root, "int8", "--text", "a dog", "--top", 4, "--json").json
    cli("index", root, *tiny(), "--every", 1)
    searched = cli("search", root, *tiny(), "--text", "a dog", "--top", 12, "--json").json["hits"]

    reference, other = found["engines"]
    assert (found["frames"], found["top"], reference["overlap"]) == (12, 4, 1)
    assert places(reference["hits"]) == places(searched[:4])
    scores = [[hit["score"] for hit in hits] for hits in (reference["hits"], searched[:4])]
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)
    assert other["actual"]["precision"].startswith("int8")
    assert [hit["score"] for hit in other["hits"]] != scores[0]
    ranks = [places(searched).index(place) + 1 for place in places(other["hits"])]
    assert [hit["reference_rank"] for hit in other["hits"]] == ranks
    assert other["overlap"] == sum(rank <= 4 for rank in ranks) / 4


def test_static_int8_is_calibrated_on_frames_that_are_not_ranked(rankings, tmp_path):
    photos = write_images(tmp_path / "photos", noise(10))
    flags = ("--image", photos / "frame_2.png", "--json")
    found = rankings(photos, "int8-static", *flags).json
    used = {frame["index"] for frame in found["calibration"]["frames"]}
    assert used and found["frames"] == 10 - len(used)
    for engine in found["engines"]:
        assert engine["hits"][0]["file"] == "frame_2.png"
        assert not used & {hit["index"] for hit in engine["hits"]}

    others = write_images(tmp_path / "others", noise(3, seed=1))
    found = rankings(photos, "int8-static", *flags, "--calibration", others).json
    assert (found["frames"], found["top"], len(found["calibration"]["frames"])) == (10, 5, 3)


def test_an_unreadable_frame_is_named_and_one_frame_is_no_ranking(rankings, tmp_path):
    photos = write_images(tmp_path / "photos", noise(5))
    (photos / "frame_3.png").write_bytes(b"broken")
    outcome = rankings(photos, "fp32", "--text", "a dog", expect=1)
    assert "frame_3.png" in outcome.err
    assert "2 of the top 2 stay, among 4 frames" in outcome.out
    assert "only one" in rankings(photos / "frame_0.png", "fp32", "--text", "a", expect=2).err
    copies = write_images(tmp_path / "copies", [*noise(1)] * 2)
    assert "ranks nothing" in rankings(copies, "fp32", "--text", "a", expect=2).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--text", " "), "one query"),
        (("--text", "a", "--image", "a.png"), "one query"),
        (("--text", "a", "--engine", "onnxruntime"), "twice"),
        (("--text", "a" * 5000), "limit"),
    ],
)
def test_bad_requests_say_why(cli, tmp_path, flags, message):
    assert message in cli("rankings", tmp_path, "--model", tiny_siglip(0), *flags, expect=2).err
