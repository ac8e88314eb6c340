"""Labels in the forms that CVAT, Roboflow, Ultralytics, VOC and MOTChallenge give them."""

import contextlib
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.support.detections import detections, frame
from tests.support.labels import DOG, objects, write
from tests.support.shapes import turned
from workers.core.errors import InputError
from workers.media.annotations.shapes import read_runs
from workers.tasks.detect.accuracy import FALSE_POSITIVE, TRUE_POSITIVE, UNJUDGED, DetectionScore
from workers.tasks.detect.label_formats import read_ground_truth
from workers.tasks.detect.truth import frame_truth

YOLO_DOG = "1 .5 .5 .5 .5"
BOX = 'xtl="50.00" ytl="25.00" xbr="150.00" ybr="75.00"'
UPRIGHT = [("dog", [75, 0, 125, 100])]  # the dog, turned by 90 degrees
RENAMED = "a_jpg.rf.0123456789abcdef0123456789abcdef"


def read(folder, files, given=""):
    return read_ground_truth(write(folder, files) / given)


def of(length, file=None, index=0, **place):
    """A frame of a source that has `length` frames."""
    picture = frame(file, index=index, **place)
    folder = file.rpartition("/")[0] or "." if file else picture.ref.source.path
    source = replace(picture.ref.source, frames=length, path=folder)
    return replace(picture, ref=replace(picture.ref, source=source))


def coco(name, categories, **annotation):
    images = [{"id": 0, "file_name": name, "width": 200, "height": 100}]
    dog = {"id": 0, "image_id": 0, "category_id": 1, "bbox": [50, 25, 100, 50], "segmentation": []}
    return json.dumps(
        {"images": images, "annotations": [dog | annotation], "categories": categories}
    )


def voc(*things, database="Unknown", size=(200, 100)):
    return (
        f"<annotation><filename>old name.jpg</filename><source><database>{database}</database>"
        f"</source><size><width>{size[0]}</width><height>{size[1]}</height></size>"
        f"{''.join(things)}</annotation>"
    )


def thing(box=(50, 25, 150, 75), more="", name="dog"):
    sides = "".join(map("<{0}>{1}</{0}>".format, ("xmin", "ymin", "xmax", "ymax"), box))
    return f"<object><name>{name}</name>{more}<bndbox>{sides}</bndbox></object>"


def cvat(body, task=""):
    labels = (
        "<label><name>cat</name><type>any</type></label><label><name>dog</name></label>"
        "<label><name>nose</name><type>points</type><parent>dog</parent></label>"
    )
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n<annotations><version>1.1</version>\n'
        f"<meta><task><name>Pets</name>{task}<labels>{labels}</labels></task></meta>\n"
        f"{body}</annotations>"
    )


def image(shapes, name="a.jpg", more='width="200" height="100"'):
    return f'<image id="0" name="{name}" {more}>{shapes}</image>'


def video(tracks, start=0, stop=5, step=""):
    task = (
        f"<mode>interpolation</mode><start_frame>{start}</start_frame><stop_frame>{stop}"
        f"</stop_frame><frame_filter>{step}</frame_filter><source>clip.mp4</source>"
        "<original_size><width>200</width><height>100</height></original_size>"
    )
    body = "".join(
        f'<track id="{track}" label="dog">'
        + "".join(f'<box frame="{n}" outside="{out}" {BOX}/>' for n, out in frames.items())
        + "</track>"
        for track, frames in tracks.items()
    )
    return cvat(body, task)


# COCO


def test_roboflows_coco_has_no_class_for_its_group(tmp_path):
    categories = [
        {"id": 0, "name": "cat", "supercategory": "none"},
        {"id": 1, "name": "dog", "supercategory": "cat"},
    ]
    files = {"valid/_annotations.coco.json": coco(f"{RENAMED}.jpg", categories), "README.txt": "Hi"}
    truth = read(tmp_path, files)
    assert objects(truth, frame(f"valid/{RENAMED}.jpg")) == DOG and truth.categories == {1: "dog"}
    with pytest.raises(InputError, match=r"several files of labels: train/_annotations"):
        read(tmp_path, {"train/_annotations.coco.json": "{}"})


def test_cvats_coco_keeps_rotation_and_tracks_and_finds_a_videos_frames(tmp_path):
    text = coco(
        "frame_000003.PNG", [{"id": 1, "name": "dog"}], attributes={"rotation": 90, "track_id": 4}
    )
    truth = read(tmp_path, {"annotations/instances_default.json": text})
    assert [objects(truth, frame(None, index=n)) for n in (3, 4)] == [UPRIGHT, None]
    assert truth.images[0].annotations[0].track_id == 4
    score = DetectionScore(truth)
    score.add(frame(None, index=3), detections())
    assert "frame_000000 was taken to be the video's first" in score.accuracy().remarks[0]
    with pytest.raises(InputError, match=r"could label clip\.mp4 or other\.mp4"):
        score.add(frame(None, index=3, video="other.mp4"), detections())


# YOLO


@pytest.mark.parametrize("given", ["", "obj.data", "obj.names", "train.txt", "obj_train_data"])
def test_cvats_darknet_export(tmp_path, given):
    files = {
        "obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/obj.names",
        "obj.names": "cat\ndog",
        "train.txt": "data/obj_train_data/frame_000000.PNG\ndata/obj_train_data/frame_000001.PNG",
        "obj_train_data/frame_000000.txt": "",
        "obj_train_data/frame_000001.txt": YOLO_DOG,
    }
    truth = read(tmp_path, files, given)
    assert [objects(truth, frame(None, index=n)) for n in range(3)] == [[], DOG, None]


@pytest.mark.parametrize("prefix", ["", "./", "data/"])
def test_an_image_that_a_split_lists_and_no_file_labels_has_no_objects(tmp_path, prefix):
    files = {
        "data.yaml": "path: .\ntrain: Train.txt\ntest: Test.txt\nnames:\n  0: cat\n  1: dog",
        "Train.txt": f"{prefix}images/Train/a.jpg\n{prefix}images/Train/b.jpg\n",
        "Test.txt": f"{prefix}images/Test/c.jpg\n",
        "labels/Train/a.txt": f"{YOLO_DOG} 12",
    }
    truth = read(tmp_path, files)
    assert [objects(truth, frame(f"{name}.jpg")) for name in "abc"] == [DOG, [], None]
    assert truth.images[0].annotations[0].track_id == 12 and "1 image." in truth.remarks[0]


def test_a_list_of_images_leads_to_labels_elsewhere(tmp_path):
    files = {
        "config/data.yaml": "val: val2017.txt\nnames: [cat, dog]",
        "config/val2017.txt": f"{tmp_path}/pets/images/a.jpg",
        "pets/labels/a.txt": YOLO_DOG,
    }
    assert objects(read(tmp_path, files, "config/data.yaml"), frame()) == DOG


@pytest.mark.parametrize("given", ["", "data.yaml", "valid", "valid/labels"])
def test_roboflows_yolo_export(tmp_path, given):
    files = {
        "data.yaml": "train: ../train/images\nval: ../valid/images\nnc: 2\nnames: ['cat', 'dog']",
        "README.roboflow.txt": "Pets - v1",
        **{f"{name}.jpg": "" for name in ("train/images/b", "valid/images/a", "valid/images/b")},
        "train/labels/b.txt": YOLO_DOG,
        "valid/labels/a.txt": YOLO_DOG,
    }
    truth = read(tmp_path, files, given)
    frames = [frame(f"valid/images/{name}.jpg", root=tmp_path) for name in "ab"]
    assert [objects(truth, picture) for picture in frames] == [DOG, []]


def test_roboflows_darknet_export(tmp_path):
    files = {f"{split}/_darknet.labels": "cat\ndog" for split in ("train", "valid")}
    assert objects(read(tmp_path, {**files, "valid/a.txt": YOLO_DOG}), frame("valid/a.jpg")) == DOG
    with pytest.raises(InputError, match="list different classes"):
        read(tmp_path, {"train/_darknet.labels": "dog\ncat"})


# Pascal VOC


@pytest.mark.parametrize(
    "text",
    [
        voc(thing(more=f"<part>{thing((1, 2, 3, 4), name='head')[8:-9]}</part>")),
        voc(thing(("50.0", " 25 ", 150, 75)), size=(0, 0)),
        voc(thing((100, 50, 300, 150)), size=(400, 200)),
        voc(thing((51, 26, 150, 75)), database="The VOC2007 Database"),
        voc(thing((51, 26, 151, 76)), database="roboflow.com"),
    ],
    ids=["parts", "no size", "resized", "voc", "roboflow"],
)
def test_voc_boxes_as_each_tool_counts_pixels(tmp_path, text):
    files = {"Annotations/a.xml": text, "ImageSets/Main/dog_val.txt": "a  1", "classes.txt": "dog"}
    for place in ("", "Annotations", "Annotations/a.xml"):
        assert objects(read(tmp_path, files, place), frame("JPEGImages/a.jpg")) == DOG


def test_cvats_voc_export_lists_empty_images_and_unused_classes(tmp_path):
    attributes = "".join(
        f"<attribute><name>{name}</name><value>{value}</value></attribute>"
        for name, value in (("rotation", 90.0), ("track_id", 3))
    )
    files = {
        "Annotations/a.xml": voc(thing(more=f"<attributes>{attributes}</attributes>")),
        "Annotations/notes.xml": "<notes/>",
        "ImageSets/Main/default.txt": "a\nb\n",
        "ImageSets/Main/dog_default.txt": "a  1\n",
        "labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:::\ndog:1,2,3::",
    }
    truth = read(tmp_path, files)
    assert [objects(truth, frame(f"{name}.jpg")) for name in "abc"] == [UPRIGHT, [], None]
    assert (len(truth.images), sorted(truth.categories.values())) == (2, ["cat", "dog"])
    assert truth.images[0].annotations[0].track_id == 3 and "notes.xml" in truth.remarks[0]


def test_a_difficult_object_is_neither_missed_nor_found_and_excuses_nothing_else(tmp_path):
    hard = [thing(box, "<difficult>1</difficult>") for box in ((0, 0, 40, 40), (160, 0, 200, 40))]
    score = DetectionScore(read(tmp_path, {"a.xml": voc(thing(), *hard)}))
    boxes = ([0, 0, 40, 40], 0.9), ([165, 5, 170, 10], 0.8), ([50, 25, 150, 75], 0.7)
    verdict = score.add(frame(), detections(*((*row, "dog") for row in boxes)))
    assert verdict.fates == (UNJUDGED, FALSE_POSITIVE, TRUE_POSITIVE) and not len(verdict.missed)
    assert (score.accuracy().map, score.accuracy().ignored) == (pytest.approx(0.5), 2)


# CVAT


@pytest.mark.parametrize(
    "shape",
    [
        f'<box label="dog" {BOX}><attribute name="colour">red</attribute></box>',
        '<box label="dog" xtl="75" ytl="0" xbr="125" ybr="100" rotation="270.00"/>',
        '<polygon label="dog" points="50.00,25.00;150.00,25.00;100.00,75.00"/>',
        '<ellipse label="dog" cx="100" cy="50" rx="25" ry="50" rotation="90"/>',
        '<mask label="dog" rle="0, 5000" left="50" top="25" width="100" height="50"/>',
        '<skeleton label="dog"><points label="nose" points="50,25"/><points points="150,75"/>'
        '<points label="tail" outside="1" points="0,0"/></skeleton>',
    ],
    ids=lambda shape: shape[1:8],
)
def test_each_shape_of_cvat_for_images(tmp_path, shape):
    others = '<tag label="cat"/><polyline label="cat" points="1,2;3,4"/>'
    truth = read(tmp_path, {"annotations.xml": cvat(image(shape + others) + image("", "b.jpg"))})
    assert [objects(truth, frame(f"images/{name}.jpg")) for name in "abc"] == [DOG, [], None]
    assert list(truth.categories.values()) == ["cat", "dog"]
    assert truth.remarks == ("Not scored, as they have no area: 1 tag, 1 polyline.",)


def test_cvat_turns_boxes_clockwise_and_the_others_are_then_rotated_by_nothing(tmp_path):
    shapes = f'<box label="dog" {BOX} rotation="30"/><box label="dog" {BOX}/>'
    truth = read(tmp_path, {"a.xml": cvat(image(shapes))})
    found = frame_truth(truth, frame(), turned(detections(([0, 0, 9, 9], 1, "dog"))))
    slanted, upright = found.objects.quads
    assert slanted[slanted[:, 1].argmin()] == pytest.approx([69.2, 3.35], abs=0.01)  # top left
    assert set(upright[:, 0]) == {50, 150} and not found.lacking["quads"].any()


@given(arrays(bool, (3, 4)), st.integers(-2, 5), st.integers(-2, 3))
def test_a_cvat_mask_lands_on_its_pixels(tmp_path, patch, left, top):
    runs = np.diff([0, *np.flatnonzero(np.diff(patch.ravel(), prepend=False)), patch.size])
    mask = (
        f'<mask label="dog" rle="{", ".join(map(str, runs))}" left="{left}" top="{top}" '
        'width="4" height="3"/>'
    )
    truth = read(tmp_path, {"a.xml": cvat(image(mask, more='width="6" height="3"'))})
    wanted = np.zeros((20, 20), bool)
    wanted[top + 2 : top + 5, left + 2 : left + 6] = patch
    found = read_runs(truth.images[0].annotations[0].segmentation, (6, 3)).pixels()
    np.testing.assert_array_equal(found, wanted[2:5, 2:8])


def test_cvat_tracks_label_a_video_and_its_exported_frames(tmp_path):
    text = video({7: {1: 0, 2: 0, 3: 1, 5: 0}, 8: {2: 0, 3: 1}})
    truth = read(tmp_path, {"annotations.xml": text, "clip.mp4": ""})
    wanted = [[], DOG, DOG * 2, [], [], DOG]
    for name in (None, "images/frame_{:06}.PNG", "stills/{}.png"):
        frames = [of(6, name and name.format(n), n) for n in range(6)]
        assert [objects(truth, picture) for picture in frames] == wanted
    assert [a.track_id for a in truth.find(of(6, index=2)).annotations] == [7, 8]
    assert objects(truth, of(6, index=1, video="renamed.mp4")) == DOG
    assert objects(truth, of(6, index=1, video="other.mp4", root=tmp_path)) is None
    with pytest.raises(InputError, match=r"6 frames, but clip\.mp4 has 3"):
        truth.find(of(3))


def test_frames_that_a_cvat_task_did_not_take_or_deleted_are_not_labelled(tmp_path):
    truth = read(tmp_path, {"a.xml": video({0: {4: 0, 8: 0}}, start=2, stop=8, step="step=2")})
    found = {n: objects(truth, of(20, index=n)) for n in range(20)}
    assert {n: boxes for n, boxes in found.items() if boxes is not None} == {2: [], 4: DOG, 8: DOG}
    assert objects(truth, of(4, "frame_000004.png", 1)) == DOG


def test_frames_where_a_skeleton_is_out_of_view_stay_labelled(tmp_path):
    poses = "".join(
        f'<skeleton frame="{n}"><points outside="{out}" points="50,25"/>'
        f'<points outside="{out}" points="150,75"/></skeleton>'
        for n, out in ((0, 0), (1, 1), (3, 0))
    )
    text = video({0: {}}, stop=3).replace("</track>", f"{poses}</track>")
    truth = read(tmp_path, {"a.xml": text})
    assert [objects(truth, of(4, index=n)) for n in range(4)] == [DOG, [], [], DOG]
    assert not truth.remarks


# MOT

SEQUENCE = "[Sequence]\nname=X\nimDir=img1\nseqLength=3\nimWidth=200\nimHeight=100\nimExt=.jpg\n"
WALKER = [("pedestrian", DOG[0][1])]


@pytest.mark.parametrize(
    "row",
    [
        "2,5,50,25,100,50,1,1,0.86",
        "2,5,50,25,100,50,1,-1,-1,-1",
        "2, 5, 50.0, 25.0, 100, 50, 1, 4.48, 5.5, 0",
        "frame,id,left,top,width,height\r\n\r\n2,5,50,25,100,50",
        "2;5;50,0;25;100;50;1;1;0,86",
        "2 5 50 25 100 50 1 1 1",
    ],
)
def test_mot_rows_count_frames_from_one(tmp_path, row):
    truth = read(tmp_path, {"walk/gt/gt.txt": row, "walk/seqinfo.ini": SEQUENCE})
    for name, first in ((None, 0), ("img1/{:06}.jpg", 1), ("{}.png", 0), ("shot {}.png", 7)):
        frames = [of(3, name and name.format(n + first), n) for n in range(3)]
        assert [objects(truth, picture) for picture in frames] == [[], WALKER, []]
    assert objects(truth, of(1, "img1/000002.jpg")) == WALKER
    assert truth.images[1].annotations[0].track_id == 5
    with pytest.raises(InputError, match=r"3 frames, but clip\.mp4 has 6"):
        truth.find(of(6))


@pytest.mark.parametrize(
    "given", ["", "train", "train/a", "train/a/seqinfo.ini", "train/a/gt/gt.txt"]
)
def test_each_mot_sequence_labels_its_own_frames(tmp_path, given):
    files = {f"train/{name}/seqinfo.ini": SEQUENCE for name in "abc"}
    files |= {f"train/{s}/gt/gt.txt": f"{n},1,50,25,100,50,1,1,1" for n, s in enumerate("ab", 1)}
    truth = read(tmp_path, files, given)
    found = [objects(truth, of(3, f"train/{s}/img1/000001.jpg", root=tmp_path)) for s in "abc"]
    assert found == [WALKER, None if "/a" in given else [], None]


def test_mot_distractors_are_ignored_and_a_person_is_a_pedestrian(tmp_path):
    rows = "1,1,0,0,9,9,1,1,1\n1,2,20,0,9,9,0,7,1\n1,3,40,0,9,9,0,3,1\n1,4,60,0,9,9,0,1,1"
    score = DetectionScore(read(tmp_path, {"walk.txt": rows}, "walk.txt").only(["person"]))
    people = [([left, 0, left + 9, 9], 0.9, "person") for left in (0, 20, 40)]
    verdict = score.add(of(1), detections(*people, labels=("person", "car")))
    assert verdict.fates == (TRUE_POSITIVE, UNJUDGED, FALSE_POSITIVE) and not len(verdict.missed)
    assert "1 label of vehicles" in score.accuracy().remarks[1]


def test_cvats_mot_export_names_its_classes(tmp_path):
    files = {"gt/gt.txt": "1,-1,50.0,25.0,100.0,50.0,1,2,1.0\n", "gt/labels.txt": "cat\ndog"}
    for place in ("", "gt", "gt/labels.txt"):
        truth = read(tmp_path, files, place)
        assert [objects(truth, of(9, index=n)) for n in (0, 1)] == [DOG, None]
    assert truth.images[0].annotations[0].track_id is None


@pytest.mark.parametrize("first", [0, 1])
def test_images_that_count_otherwise_than_mot_are_remarked_on(tmp_path, first):
    files = {"gt/gt.txt": "1,-1,50,25,100,50,1,1,1", "gt/labels.txt": "dog"}
    score = DetectionScore(read(tmp_path, files))
    score.add(of(1, f"img1/{first}.png"), detections())
    assert ["count from 0" in text for text in score.accuracy().remarks] == [True] * (1 - first)


# Faults


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.xml", "\n<annotation>\n<object></annotation>", "line 3: not valid XML"),
        ("a.xml", voc(thing(), thing((9, 9, 1, 1))), "object 2: a box has a negative size"),
        ("a.xml", voc(thing((1, 2, "", 4))), "object 1: xmax is ''"),
        ("a.xml", voc(thing(name=" ")), "no class"),
        ("a.xml", "<net/>", "neither CVAT's XML nor Pascal VOC's"),
        ("a.xml", cvat(image('<box label="dog" xtl="1"/>')), r"image a\.jpg: ytl is missing"),
        ("a.xml", video({3: {9: 0}}), "track 3, frame 9: the task has no such frame"),
        ("a.xml", video({}, stop=9_000_000), "the limit is 1,000,000"),
        (
            "a.xml",
            "<annotations><meta><project><tasks><task/><task/></tasks></project></meta></annotations>",
            "several tasks",
        ),
        ("gt/gt.txt", "1,1,0,0,9,9\n1,1,0,0", "line 2: a line starts with"),
        ("gt/gt.txt", '1,1,"1,052.5",0,9,9', "line 1: left is '1,052.5'"),
        ("gt/gt.txt", "1;1;1\xa0052,5;0;9;9", "line 1: left is"),
        ("gt/gt.txt", "1;1;;0;9;9;1", "line 1: left is ''"),
        ("gt/gt.txt", "1,1,0,0,9,nan", "line 1: the height is 'nan'"),
        ("gt/gt.txt", "1,1,0,0,9,9,1,4,0,0", "line 1: the class 4 has no name"),
        ("gt/gt.txt", "9000000,1,0,0,9,9", "limit of 1,000,000"),
        ("export.zip", "", "is an archive"),
        ("_annotations.csv", "filename,width", "Give COCO, YOLO"),
    ],
    ids=lambda value: value[:12],
)
def test_a_faulty_file_is_named_with_the_cause(tmp_path, name, text, message):
    with pytest.raises(InputError, match=f"(?s){name}.*{message}"):
        read(tmp_path, {name: text}, name)


SAMPLES = [
    ("a.xml", voc(thing(more="<polygon><x1>1</x1><y1>2</y1></polygon>"))),
    ("a.xml", video({7: {1: 0, 2: 1}})),
    ("a.xml", cvat(image('<mask label="a" rle="1, 3" left="5" top="2" width="2" height="2"/>'))),
    ("a.xml", cvat(image('<skeleton label="dog"><points points="50,25"/></skeleton>'))),
    ("gt/gt.txt", "1,1,50,25,100,50,1,1,1\n2,1,50,25,100,50,0,7,1"),
]


@given(st.sampled_from(SAMPLES), st.data())
def test_damaged_labels_are_read_or_refused(tmp_path, sample, data):
    name, text = sample
    at = data.draw(st.sampled_from([n for n, letter in enumerate(text) if letter.isdigit()]))
    damaged = text[:at] + data.draw(st.text('019-.,;"<e \n', max_size=3)) + text[at + 1 :]
    with contextlib.suppress(InputError):
        truth = read(tmp_path, {name: damaged}, name)
        for picture in (frame(), of(6, index=1)):
            assert all(np.isfinite(box).all() for _, box in objects(truth, picture) or ())
