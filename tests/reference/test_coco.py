"""COCOReader on files as people save them, and on wrong ones."""

import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from spec_ref import nn

NAME = "größer é.jpg"


def document(count=1, **fields):
    images = [{"id": id, "file_name": NAME, "height": 20, "width": 30} for id in range(count)]
    thing = {"category_id": 5, "bbox": [1, 2, 5, 5], "segmentation": [[1, 1, 5, 1, 1, 5]]}
    things = [thing | {"image_id": id} | fields for id in range(count)]
    return {"images": images, "annotations": things, "categories": [{"id": 5}]}


def reader(folder, content, batch_size=1, **options):
    (folder / NAME).write_bytes(b"\1\2")
    is_bytes = isinstance(content, bytes)
    (folder / "a.json").write_bytes(content if is_bytes else json.dumps(content).encode())
    return nn.COCOReader(folder / "a.json", folder, batch_size, **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = json.dumps(document(), ensure_ascii=False, indent="\t").replace("\n", "\r\n")
    files, _, sizes, boxes, *_ = reader(tmp_path, text.replace("20", "20.0").encode(encoding))()
    assert (files.numpy()[0].tolist(), sizes.tolist()) == ([1, 2], [[20, 30]])
    assert boxes.numpy()[0].tolist() == [[1, 2, 5, 6]]


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"", "the file is malformed"),
        (b'{"images": [', "line 1 column 13"),
        pytest.param(b"[" * 100_000, "the file is malformed", id="deep"),
        ([], "the file is malformed"),
        ({"annotations": []}, "lacks 'images'"),
        (document() | {"images": [{"id": 0}]}, r"images\[0\] lacks 'file_name'"),
        (document() | {"images": document()["images"] * 2}, "an earlier image has the id 0"),
        (document(bbox=[1, 2, float("nan"), 4]), r"annotations\[0\].*bbox must be"),
        (document(segmentation=[[1, 2, 3]]), "a polygon must be"),
        (document(image_id="0"), "image_id must be a whole number"),
    ],
)
def test_a_wrong_file_is_named_with_its_fault(tmp_path, content, says):
    with pytest.raises(ValueError, match=rf"a\.json.*{says}"):
        reader(tmp_path, content)()


def test_a_test_set_needs_no_annotations(tmp_path):
    module = reader(
        tmp_path, {"images": document()["images"]}, remove_images_without_annotations=False
    )
    assert [output.numpy()[0].shape for output in module()[3:]] == [(0, 4), (0,), (0, 2), (0, 3)]


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_goes_on_from_the_same_place(tmp_path, copied):
    module = reader(tmp_path, document(10), 3)
    module()
    twin = copied(module)
    assert [twin()[1].tolist() for _ in range(5)] == [module()[1].tolist() for _ in range(5)]


def test_threads_share_an_epoch(tmp_path):
    module = reader(tmp_path, document(120), 3)
    with ThreadPoolExecutor(4) as threads:
        batches = list(threads.map(lambda _: module()[1].tolist(), range(40)))
    assert sorted(id for batch in batches for id in batch) == list(range(120))


def test_a_huge_batch_is_refused_at_once():
    with pytest.raises(ValueError, match="past the limit of 65,536 images"):
        nn.COCOReader("absent.json", "absent", 10**9)
