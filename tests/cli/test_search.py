import json

import pytest
from PIL import Image

from tests.support.indexing import noise, tiny
from tests.support.media import write_images, write_video
from workers.media.images import read_image
from workers.media.inputs import open_source, parse_frame, read_frame


@pytest.fixture
def folder(tmp_path, cli):
    root = tmp_path / "footage"
    write_video(root / "day" / "<b> 视频.mp4", noise(40), fps=10)
    write_images(root, noise(4, seed=1))
    summary = cli("index", root, *tiny(), "--json").json
    assert (summary["sampled"], summary["embedded"]) == (12, 12)
    return root


@pytest.fixture
def search(cli, folder):
    return lambda *flags, **more: cli("search", folder, "--engine", "onnxruntime", *flags, **more)


def test_a_picture_finds_itself_and_is_exported(folder, search, tmp_path):
    frame, out = f"{folder}/day/<b> 视频.mp4#15", tmp_path / "out"
    hits = search("--image", frame, "--top", 3, "--json", "-o", out, "--csv", out / "a.csv").json
    first = {"source": "day/<b> 视频.mp4", "index": 15, "file": None, "time": 1.5, "score": 1}
    assert hits["hits"][0] == pytest.approx(first, abs=1e-5)
    assert len(hits["hits"]) == len(list(out.glob("*.png"))) == 3
    assert (read_image(min(out.glob("*.png"))) == read_frame(parse_frame(frame)).pixels).all()
    assert (
        (out / "a.csv").read_text("utf-8").splitlines()[1].startswith("day/<b> 视频.mp4,15,,1.5,")
    )

    large = Image.new("RGB", (200, 100))
    large.paste(Image.open(folder / "frame_2.png"), (30, 20))
    large.save(tmp_path / "large.png")
    hit = search("--image", tmp_path / "large.png", "--region", "30,20,48,32", "--json").json
    first = {"source": ".", "index": 2, "file": "frame_2.png", "time": None, "score": 1}
    assert hit["hits"][0] == pytest.approx(first, abs=1e-5)


def test_query_lists_and_negative_terms(search, tmp_path):
    (tmp_path / "q.txt").write_bytes("\ufeffA Red Car\r\n\r\n dog \r\n".encode())
    lines = search("--queries", tmp_path / "q.txt", "--json").out.splitlines()
    car, dog, mixed = (
        {(hit["source"], hit["index"]): hit["score"] for hit in found["hits"]}
        for found in (
            *map(json.loads, lines),
            search("--text=a red car", "--not=dog", "--json").json,
        )
    )
    assert list(mixed) == sorted(car, key=lambda frame: 0.6 * dog[frame] - car[frame])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "nothing to look for"),
        (("--not", "dog"), "nothing to look for"),
        (("--text", " "), "nothing to look for"),
        (("--text", "a" * 5000), "limit"),
        (("--text", "a", "--top", "0"), "from 1"),
        (("--image", "missing.png"), "missing.png"),
        (("--text", "a", "--cutoff", "nan"), "from -1 to 1"),
        (("--text", "a", "--saved", "b"), "whole query"),
        (("--text", "a"), "not indexed yet"),
    ],
)
def test_bad_searches_say_why(cli, tmp_path, flags, message):
    write_images(tmp_path, 1)
    assert message in cli("search", tmp_path, *flags, expect=2).err


def test_an_unreadable_file_fails_the_run_but_not_the_rest(cli, tmp_path):
    assert "holds no video" in cli("index", tmp_path, *tiny(), expect=2).err
    write_images(tmp_path, noise(2))
    (tmp_path / "empty.mp4").touch()
    outcome = cli("index", tmp_path, *tiny(), "--json", expect=1)
    assert (outcome.json["embedded"], "empty.mp4" in outcome.err) == (2, True)


def test_map_lists_a_copied_picture(cli, folder, tmp_path):
    write_images(folder / "again", [noise(4, seed=1)[3]] * 2)
    cli("index", folder, *tiny())
    found = cli("map", folder, "--json", "-o", tmp_path / "map.csv").json
    pairs = [(d["first"]["file"], d["second"]["file"], d["cosine"]) for d in found["duplicates"]]
    assert pairs[0] == ("frame_3.png", "again/frame_0.png", pytest.approx(1))
    assert pairs[-1] == ("again/frame_0.png", "again/frame_1.png", None)
    assert len((tmp_path / "map.csv").read_text("utf-8").splitlines()) == 1 + found["frames"] == 14


@pytest.mark.verify
@pytest.mark.parametrize(
    ("flags", "model", "least"),
    [((), "siglip2-base", 0.75), (("--model", "siglip-base"), "siglip-base", 0.70)],
)
def test_the_default_engine_finds_the_coco_categories(cli, data, tmp_path, flags, model, least):
    labels = json.loads((data / "coco" / "instances.json").read_text())
    files = {image["id"]: image["file_name"].rpartition("/")[2] for image in labels["images"]}
    truth = {(a["category_id"], files[a["image_id"]]) for a in labels["annotations"]}
    queries = tmp_path / "queries.txt"
    queries.write_text("\n".join(f"a photo of a {c['name']}" for c in labels["categories"]))
    summary = cli("index", data / "coco" / "images", *flags, "--json").json
    engine = summary["engine"]
    assert summary["model"] == model
    lines = cli("search", data / "coco" / "images", "--queries", queries, "--top", 1, "--json").out
    best = [json.loads(line)["hits"][0]["file"] for line in lines.splitlines()]
    right = [(c["id"], file) in truth for c, file in zip(labels["categories"], best, strict=True)]
    print(f"Top hit right for {sum(right)} of 80 categories, with {engine}")
    assert sum(right) / 80 >= least


def test_moments_give_one_hit_for_a_run_of_like_frames(cli, tmp_path):
    root, (still, *others) = tmp_path / "footage", noise(9)
    write_images(root / "scene", [still] * 4)
    for number, picture in enumerate(others):
        write_images(root / f"other{number}", [picture])
    cli("index", root, *tiny(), "--keep-duplicates")

    def search(*flags):
        query = ("--image", root / "scene" / "frame_0.png", "--top", 4, "--json", *flags)
        return cli("search", root, *tiny(), *query).json

    assert [hit["source"] for hit in search()["hits"]] == ["scene"] * 4
    grouped = search("--moments")
    assert [hit["source"] for hit in grouped["hits"]] == ["scene"]
    assert [(m["source"], m["start"], m["end"]) for m in grouped["moments"]] == [("scene", 0, 3)]


def test_moments_are_cut_off_saved_and_clipped(cli, tmp_path):
    root, (thing, *others) = tmp_path / "footage", noise(4)
    pictures = [others[0]] * 4 + [thing] * 4 + [others[1]] * 4 + [thing] * 2 + [others[2]] * 6
    write_video(root / "a.mp4", pictures, fps=2)
    cli("index", root, *tiny())

    def search(*flags, **more):
        return cli("search", root, *tiny(), *flags, **more)

    keep = "--save", "things", "--clips", tmp_path / "clips", "--csv", tmp_path / "a.csv"
    found = search("--image", f"{root}/a.mp4#5", "--cutoff", 0.99, *keep, "--json").json
    assert sorted((m["start"], m["end"]) for m in found["moments"]) == [(4, 7), (12, 13)]
    assert {"source", "start", "end", "index", "score"} < set(found["moments"][0])
    assert [open_source(f).frames for f in sorted((tmp_path / "clips").glob("*.mp4"))] == [4, 2]
    assert (tmp_path / "a.csv").read_text().startswith("source,index,file,time,score,start,end")
    assert search("--saved", "things", "--json").json == found
    assert "no saved search" in search("--saved", "other", expect=2).err

    nothing = search("--text", "a car", "--cutoff", 0.9, "--clips", tmp_path / "none", "--json")
    assert nothing.json == {"hits": [], "moments": [], "cutoff": 0.9} and "No match" in nothing.err
    assert not (tmp_path / "none").exists()
    assert list(search("--text", "a car", "--top", 3, "--json").json) == ["hits"]


@pytest.mark.verify
@pytest.mark.parametrize("model", ["siglip-base", "siglip2-base"])
def test_moments_on_real_footage(cli, data, model):
    """The visits are model-labelled, by YOLOv8n."""
    visits = [(62, 194), (230, 444), (504, 696), (748, 862), (928, 1196), (1240, 1358)]
    cli("index", data / "clips", "--model", model)

    def moments(text, top=20, *more):
        flags = "--text", text, "--top", top, "--moments", "--json", *more
        found = cli("search", data / "clips", *flags).json["moments"]
        return [(moment["source"], moment["start"], moment["end"]) for moment in found]

    six = moments("a person", 6)
    assert six == moments("a person", 7) == moments("a person", 1000)
    for (source, *ends), visit in zip(sorted(six), visits, strict=True):
        assert source == "one-by-one-person-detection.mp4" and ends == pytest.approx(visit, abs=20)
    ((source, start, end),) = moments("a red car")
    assert source == "car-detection.mp4" and 180 < start < 210 and 220 < end < 255
    assert moments("a red car", 1, "--not", "a truck")[0][0] == source
    assert moments("a bottle") == [("bottle-detection.mp4", 0, 1179)]
    assert moments("a giraffe") == moments("a beach") == []
