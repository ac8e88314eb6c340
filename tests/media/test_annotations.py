import contextlib
import copy
import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.detections import detections, frame
from tests.support.labels import DOG, objects
from workers.core.errors import InputError, UsageError
from workers.core.progress import listening
from workers.tasks.detect.label_formats import read_ground_truth
from workers.tasks.detect.writers import detection_writer

COCO = {
    "images": [
        {"id": 7, "file_name": "a.jpg", "width": 200, "height": 100},
        {"id": 9, "file_name": "empty.jpg", "width": 200, "height": 100},
    ],
    "annotations": [
        {
            "id": 1,
            "image_id": 7,
            "category_id": 18,
            "bbox": [50, 25, 100, 50],
            "iscrowd": 0,
            "segmentation": [[50, 25, 150, 25, 150, 75]],
        }
    ],
    "categories": [{"id": 17, "name": "cat"}, {"id": 18, "name": "dog"}],
}


def coco(folder, data=COCO, text=None, encoding="utf-8"):
    path = folder / "truth.json"
    path.write_bytes((text or json.dumps(data, indent=1)).encode(encoding))
    return read_ground_truth(path)


def yolo(folder, label="1 0.5 0.5 0.5 0.5\n", files=None):
    for name, text in (files or {"classes.txt": "cat\ndog\n", "labels/a.txt": label}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return read_ground_truth(folder)


def changed(kind, **fields):
    data = copy.deepcopy(COCO)
    data[kind][0].update(fields)
    return data


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_coco_opens_however_it_was_saved(tmp_path, encoding):
    text = "\r\n" + json.dumps(COCO, indent=1).replace("\n", "\r\n\r\n")
    truth = coco(tmp_path, text=text, encoding=encoding)
    assert objects(truth, frame()) == DOG
    assert truth.find(frame()).annotations[0].segmentation == [[50, 25, 150, 25, 150, 75]]
    assert objects(truth, frame("empty.jpg")) == []
    assert objects(truth, frame("other.jpg")) is None


@pytest.mark.parametrize("name", ["train/a.jpg", "C:\\sets\\A.JPG", "./a.jpg", "/far/a.jpg"])
def test_an_image_is_found_by_the_end_of_its_path(tmp_path, name):
    assert objects(coco(tmp_path, changed("images", file_name=name)), frame("x/a.jpg")) == DOG


def test_folders_tell_images_of_one_name_apart(tmp_path):
    data = changed("images", file_name="day/1.jpg")
    data["images"][1]["file_name"] = "night/1.jpg"
    truth = coco(tmp_path, data)
    assert objects(truth, frame("day/1.jpg")) == DOG
    assert objects(truth, frame("night/1.jpg")) == []
    with pytest.raises(InputError, match="several images"):
        truth.find(frame("1.jpg"))


def test_labels_of_a_neighbouring_folder_are_not_borrowed(tmp_path):
    (tmp_path / "day").mkdir()
    truth = coco(tmp_path, changed("images", file_name="day/1.jpg"))
    assert truth.find(frame("night/1.jpg", root=tmp_path)) is None


def test_labels_of_a_resized_copy_are_scaled_but_a_rotated_one_is_refused(tmp_path):
    truth = coco(tmp_path)
    assert objects(truth, frame(size=(400, 200))) == [("dog", [100, 50, 300, 150])]
    with pytest.raises(InputError, match=r"200×100.*100×200"):
        objects(truth, frame(size=(100, 200)))


@pytest.mark.parametrize(
    ("right", "wrong"), [("bbox", "bbx"), ("iscrowd", "is_crowd"), ("categories", "Catagories")]
)
def test_a_misspelt_key_is_named_with_its_line(tmp_path, right, wrong):
    text = json.dumps(COCO, indent=1).replace(f'"{right}"', f'"{wrong}"')
    line = next(n for n, words in enumerate(text.split("\n"), 1) if wrong in words)
    with pytest.raises(InputError, match=rf"truth.json, line {line}: .*{wrong}.*\n.*{right}"):
        coco(tmp_path, text=text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(changed("annotations", image_id=3)), r"annotations\[0\]: no image has the id"),
        (json.dumps(changed("annotations", category_id=3)), "no category has the id 3"),
        (json.dumps(changed("annotations", bbox=[1, 2, -3, 4])), "negative"),
        (json.dumps(changed("annotations", bbox=[1, 2, float("nan"), 4])), "not a number"),
        (json.dumps(changed("images", id=9)), "used twice"),
        (json.dumps(changed("categories", name=None)), "name is empty"),
        ("[]", "not a COCO annotation file"),
        ('{\n"images": [,]}', "line 2, column 12"),
        ("\n", "is empty"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_faulty_coco_file_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        coco(tmp_path, text=text)


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)
places = [(kind, key) for kind, entries in COCO.items() for key in entries[0]]


@given(st.lists(st.tuples(st.sampled_from(places), values), min_size=1, max_size=2))
def test_fuzzed_coco_is_read_or_refused(tmp_path, edits):
    data = copy.deepcopy(COCO)
    for (kind, key), value in edits:
        data[kind][0][key] = value
    with contextlib.suppress(InputError):
        for _, box in objects(coco(tmp_path, data), frame()) or ():
            assert np.isfinite(box).all()


@pytest.mark.parametrize(
    "label",
    [
        "1 0.5 0.5 0.5 0.5",
        "\ufeff\r\n1.0\t.5  5e-1 0.5 0.5 \r\n\r\n",
        "# the dog\n1 0.5 0.5 0.5 0.5 0.93\n",
        "1 0.25 0.25 0.75 0.25 0.5 0.75\n",
        "1 0.25 0.25 0.75 0.25 0.75 0.75 0.25 0.75 7\n",
        "1 0.5 0.5 0.5 0.5 0.264",
    ],
)
def test_yolo_lines_in_their_usual_forms(tmp_path, label):
    assert objects(yolo(tmp_path, label), frame()) == DOG


@pytest.mark.parametrize(
    ("names", "text", "label"),
    [
        ("data.yaml", "names: [no, dog]", "labels/val/a.txt"),
        ("data.yaml", "\ufeffnames:\r\n  0: cat\r\n  1: dog\r\n", "val/labels/a.txt"),
        ("obj.names", "cat\r\n\r\ndog ", "a.txt"),
        ("classes.txt", "# my pets\n1: dog\n0: cat", "labels/a.txt"),
        ("pets.yml", "names: [cat, dog]", "labels/val/a.txt"),
    ],
)
def test_yolo_layouts(tmp_path, names, text, label):
    truth = yolo(tmp_path, files={names: text, label: "1 .5 .5 .5 .5", "README.txt": "Dogs."})
    assert objects(truth, frame("images/val/a.jpg")) == DOG
    assert objects(read_ground_truth(tmp_path / label), frame()) == DOG


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("1 100 50 100 50", "far outside"),
        ("1 0,5 0,5 0,5 0,5", "'0,5' is not a number"),
        ("2 .5 .5 .5 .5", "no class 2"),
        ("1 .5 .5", "3 values"),
    ],
)
def test_a_faulty_yolo_line_is_named(tmp_path, label, message):
    with pytest.raises(InputError, match=f"a.txt, line 2: .*{message}"):
        yolo(tmp_path, f"\n{label}")


def test_an_image_may_be_named_like_a_list_of_images(tmp_path):
    files = {"obj.names": "cat\ndog", "train.txt": "1 .5 .5 .5 .5", "test.txt": ""}
    truth = yolo(tmp_path, files={**files, "val.txt": "1 a.jpg\nb.jpg\n"})
    found = [objects(truth, frame(f"{name}.jpg")) for name in ("train", "test", "val")]
    assert found == [DOG, [], None]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("classes.txt", "", "one name on each line"),
        ("data.yaml", "names: [cat, ' ']", "does not list class names"),
        ("data.yaml", "names:\n\t0: cat", r"line 2: not valid YAML: .*\\t"),
    ],
)
def test_a_faulty_list_of_names_says_why(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        yolo(tmp_path, files={name: text, "a.txt": "0 .5 .5 .5 .5"})


def test_yolo_classes_are_never_guessed(tmp_path):
    with pytest.raises(InputError, match=r"classes\.txt"):
        yolo(tmp_path / "a" / "b", files={"a.txt": "1 .5 .5 .5 .5"})


@given(st.text("01.5e- \n#naif,", max_size=30), st.text("names:[]{}-&*!, \nab01", max_size=20))
def test_fuzzed_yolo_is_read_or_refused(tmp_path, label, names):
    for text in ("[cat, dog]", names):
        with contextlib.suppress(InputError):
            truth = yolo(tmp_path, files={"data.yaml": f"names: {text}", "a.txt": label})
            assert all(np.isfinite(box).all() for _, box in objects(truth, frame()))


FOUND = detections(([50, 25, 150, 75], 0.75, "dog"))


@pytest.mark.parametrize(("kind", "name"), [("coco", "out.json"), ("yolo", "out")])
def test_exports_read_back_as_ground_truth(tmp_path, kind, name):
    frames = [frame("day/<b>猫.jpg"), frame(None, index=12), frame(None, index=13)]
    with detection_writer(tmp_path / name, kind, {}) as add:
        for picture, found in zip(frames, [FOUND, FOUND, detections()], strict=True):
            add(picture, found)
    truth = read_ground_truth(tmp_path / name)
    assert [objects(truth, picture) for picture in frames] == [DOG, DOG, []]


def written(path, names, truth=None):
    with detection_writer(path, "coco", {}, truth) as add:
        for name in names:
            add(frame(name), FOUND)
    return json.loads(path.read_text())


def test_coco_ids_follow_numeric_names_and_never_repeat(tmp_path):
    data = written(tmp_path / "out.json", ["0002.jpg", "a.jpg", "b.jpg", "1.jpg", "x/2.jpg", None])
    assert [image["id"] for image in data["images"]] == [2, 1, 3, 4, 5, 6]
    assert data["categories"] == [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]


def test_coco_ids_follow_the_ground_truth(tmp_path):
    data = written(tmp_path / "out.json", ["7.jpg", "a.jpg"], coco(tmp_path))
    assert [(a["image_id"], a["category_id"]) for a in data["annotations"]] == [(1, 18), (7, 18)]


def test_csv_keeps_formulas_as_text_and_negative_numbers_as_numbers(tmp_path):
    with detection_writer(tmp_path / "out.csv", "csv", {}) as add:
        add(frame("=x.jpg"), detections(([-5, 0, 9, 9], 0.1, "=1+1"), labels=("=1+1",)))
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert [row[k] for k in ("file", "label", "score", "left")] == [
        "'=x.jpg",
        "'=1+1",
        "0.1",
        "-5.0",
    ]


def test_images_that_share_a_stem_keep_their_own_yolo_files(tmp_path):
    with detection_writer(tmp_path, "yolo", {}) as add:
        add(
            frame("a.jpg"), detections(([50, 25, 150, 75], 1, "dog"), ([-50, 0, 50, 100], 1, "cat"))
        )
        add(frame("a.png"), detections())
    truth = read_ground_truth(tmp_path)
    assert objects(truth, frame("a.jpg")) == [*DOG, ("cat", [0, 0, 50, 100])]
    assert objects(truth, frame("a.png")) == []


def test_a_yolo_export_refuses_labels_of_other_classes_and_names_earlier_ones(tmp_path):
    def export(found, *indices):
        with detection_writer(tmp_path, "yolo", {}) as add:
            for index in indices:
                add(frame(None, index=index), found)

    export(FOUND, 0, 1)
    with pytest.raises(UsageError, match="already holds YOLO labels of other classes"):
        export(detections(labels=("person", "car")), 0)
    assert objects(read_ground_truth(tmp_path), frame(None)) == DOG
    notices = []
    with listening(notices.append):
        export(FOUND, 0, 1)
        export(FOUND, 0)
    (notice,) = notices
    assert "1 earlier file that this run did not write (clip_000001.txt)" in notice.text


@given(st.lists(st.text("#0: a'\"/-,", min_size=1, max_size=5), min_size=1, max_size=3))
def test_any_class_names_read_back_from_a_yolo_export(tmp_path_factory, names):
    folder = tmp_path_factory.mktemp("export")
    with detection_writer(folder, "yolo", {}) as add:
        add(frame(), detections(labels=tuple(names)))
    wanted = [" ".join(name.split()) or "_" for name in names]
    assert read_ground_truth(folder).categories == dict(enumerate(wanted))


@pytest.mark.parametrize("step", [1, -1])
def test_a_video_and_an_image_extracted_from_it_keep_their_own_yolo_files(tmp_path, step):
    frames = [frame("clip_000012.jpg"), frame(None, index=12), frame(None, index=13)]
    with detection_writer(tmp_path, "yolo", {}) as add:
        for picture, found in [*zip(frames, [detections(), FOUND, FOUND], strict=True)][::step]:
            add(picture, found)
    truth = read_ground_truth(tmp_path)
    assert [objects(truth, picture) for picture in frames] == [[], DOG, DOG]


@pytest.mark.parametrize("given", ["labels", "classes.txt", "labels/a.txt"])
def test_an_export_never_replaces_the_ground_truth(tmp_path, given):
    yolo(tmp_path)
    truth = read_ground_truth(tmp_path / given)
    with pytest.raises(UsageError, match="could replace the ground truth"):
        detection_writer(tmp_path, "yolo", {}, truth)
    with detection_writer(tmp_path / "found", "yolo", {}, truth) as add:
        add(frame(), FOUND)
    assert objects(read_ground_truth(tmp_path / "found"), frame()) == DOG


@pytest.mark.parametrize("kind", ["coco", "csv"])
def test_an_export_that_stops_leaves_the_old_file(tmp_path, kind):
    (tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt), detection_writer(tmp_path / "out", kind, {}) as add:
        add(frame(), FOUND)
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
