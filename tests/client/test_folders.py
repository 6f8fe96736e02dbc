import io
import re
import unicodedata
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from reaas.data import open_dataset, to_pixels
from reaas.data.labels import without_hidden_labels
from reaas.errors import DataError
from tests.client.files import as_zip64, encoded, noise, write_folder, write_zip

IMAGES = [noise(1, 4, 5)[0], noise(1, 9, 3)[0], noise(1, 6, 6, 1)[0]]
NAMES = ["café/1.PNG", "café/2.png", "thé/sub/3.JPG"]
CLEAN = dict(zip(NAMES, map(encoded, IMAGES), strict=True))
LITTER = [".DS_Store", "café/Thumbs.db", "café/._1.PNG", "__MACOSX/café/._2.png", "README.txt"]
LITTER += ["café/.ipynb_checkpoints/1.png"]


@pytest.fixture(params=["folder", "zip"])
def saved(request, tmp_path):
    if request.param == "zip":
        return lambda files: write_zip(tmp_path / "drinks.zip", files)
    return lambda files: write_folder(tmp_path, files)


@pytest.mark.parametrize(
    "files",
    [
        CLEAN,
        CLEAN | dict.fromkeys(LITTER, b"litter"),
        {unicodedata.normalize("NFD", name): file for name, file in CLEAN.items()},
        {f"drinks/{name}": file for name, file in reversed(CLEAN.items())},
        {f"a/b/{name}": file for name, file in CLEAN.items()},
    ],
    ids=["clean", "litter", "macos-accents", "wrapped", "wrapped-twice"],
)
def test_a_folder_or_zip_as_people_have_it_reads_like_a_clean_one(saved, files):
    dataset = open_dataset(saved(files))
    assert dataset.labels == ["café", "café", "thé"]
    assert all(map(str.endswith, dataset.ids, NAMES))
    for raw, image in zip(dataset, IMAGES, strict=True):
        np.testing.assert_array_equal(to_pixels(raw), image)


def streamed(files):
    """Written to a pipe, a zip gives each file's sizes after its data."""
    pieces = []
    pipe = SimpleNamespace(write=lambda data: pieces.append(data) or len(data), flush=lambda: None)
    write_zip(pipe, files)
    return b"".join(pieces)


def commented(files):
    with zipfile.ZipFile(file := write_zip(io.BytesIO(), files), "a") as archive:
        archive.comment = b"x" * 65_535
    return file.getvalue()


@pytest.mark.parametrize("program", [b"", b"#!/bin/sh\n"], ids=["plain", "self-extracting"])
@pytest.mark.parametrize("write", [as_zip64, streamed, commented])
def test_every_kind_of_zip_gives_the_same_files(tmp_path, write, program):
    (tmp_path / "drinks.zip").write_bytes(program + write(CLEAN))
    dataset = open_dataset(tmp_path / "drinks.zip")
    assert dict(zip(dataset.ids, dataset, strict=True)) == CLEAN


@pytest.mark.parametrize(
    "names",
    [
        ("train", "test"),
        ("Train", "TEST"),
        ("training_set", "test_set"),
        ("Training", "Testing"),
        ("seg_train", "seg_test"),
        ("TrainImages", "test data"),
        ("all/train2017", "all/test2017"),
    ],
)
def test_a_folder_or_zip_of_both_parts_gives_the_one_asked_for(saved, names):
    files = {f"{names[0]}/{name}": file for name, file in CLEAN.items()}
    both = saved(files | {f"{names[1]}/thé/9.png": b"9"})
    train, test = open_dataset(both, split="train"), open_dataset(f"{both}:test")
    assert (train.ids, train.labels) == (NAMES, ["café", "café", "thé"])
    assert (test.ids, test.labels, list(test)) == (["thé/9.png"], ["thé"], [b"9"])


def test_classes_that_merely_contain_train_and_test_stay_classes(saved):
    classes = ["bullet_train", "invalid", "test_tube", "train"]
    files = {f"{name}/1.png": b"" for name in classes}
    assert open_dataset(saved(files), split="test").labels == classes


@pytest.mark.parametrize(("wrapper", "inner"), [("", ""), ("", "images/"), ("drinks/train/", "")])
@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("metadata.csv", "file_name,text,label\n./{0}b.png,a caption,dog\n{0}a.png,another,cat"),
        ("Labels.CSV", "id;label\n{0}b;dog\n{0}a;cat\n{0}gone;cat"),
        (
            "metadata.jsonl",
            '{{"file_name": "{0}b.png", "label": "dog"}}\n'
            '{{"file_name": "{0}a.png", "label": "cat", "text": []}}',
        ),
    ],
)
def test_a_table_among_the_images_gives_their_labels(saved, wrapper, inner, name, table):
    files = {f"{inner}a.png": b"a", f"{inner}b.png": b"b", name: table.format(inner).encode()}
    dataset = open_dataset(saved({wrapper + name: file for name, file in files.items()}))
    assert (list(dataset), dataset.labels) == ([b"a", b"b"], ["cat", "dog"])


@pytest.mark.parametrize(
    "table", [b"file_name,label\ncat/1.png,0\ndog/1.png,1", b"file_name,text\ncat/1.png,a", b"\xff"]
)
def test_class_folders_keep_their_names_beside_a_table(saved, table):
    files = {"cat/1.png": b"", "dog/1.png": b"", "metadata.csv": table}
    assert open_dataset(saved(files)).labels == ["cat", "dog"]


@pytest.mark.parametrize(
    ("names", "rows", "cause"),
    [
        (["1.png", "2.png"], "1.png,a", "'2.png' has no label in metadata.csv"),
        (["1.png"], "1.png,a\n1.png,b", "a second label"),
        (["1.png", "2.png"], "1.png,a\n2.png,", "metadata.csv: line 3 has no label"),
        (["x/1.png", "x/2.png", "y/3.png"], "x/1.png,a\nx/2.png,b\ny/3.png,a", "different classes"),
    ],
)
def test_a_table_that_does_not_fit_its_folder_is_refused(saved, names, rows, cause):
    files = dict.fromkeys(names, b"") | {"metadata.csv": f"file_name,label\n{rows}".encode()}
    with pytest.raises(DataError, match=cause):
        open_dataset(saved(files))


def test_a_zip_finds_its_parts_inside_the_folder_that_was_zipped(tmp_path):
    files = {"My set/train/a/1.png": b"1", "My set/test/a/2.png": b"2"}
    assert open_dataset(write_zip(tmp_path / "a.zip", files), split="test").ids == ["a/2.png"]


def test_images_without_class_folders_have_no_labels(saved):
    assert open_dataset(saved({"1.png": b"", "2.png": b""})).labels is None


def test_a_name_that_is_not_utf8_still_gives_an_id(tmp_path):
    assert open_dataset(write_folder(tmp_path, {"caf\udce9.png": b""})).ids == [r"caf\xe9.png"]


def test_a_zipped_folder_is_not_a_class_but_a_lone_class_is(tmp_path):
    assert open_dataset(write_zip(tmp_path / "pets.zip", {"pets/1.png": b""})).labels is None
    assert open_dataset(write_zip(tmp_path / "pets.zip", {"cat/1.png": b""})).labels == ["cat"]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["cat/1.png", "stray.png"], "'stray.png' lies beside the class folders"),
        (["train/cat/1.png", "test/cat/1.png"], "test and train are not classes; add :train"),
        (["train/cat/1.png", "val/cat/1.png"], "train and val are not classes; add :train"),
        (["test/cat/1.png", "val/cat/1.png"], "test and val are not classes; name one"),
        (["training_set/a/1.png", "test_set/a/1.png"], "test_set and training_set are not"),
        (["train/a/1.png", "val/a/1.png", "extra/a/1.png"], "train and val are not classes"),
        (["notes.txt"], "no images"),
    ],
)
def test_an_ambiguous_folder_is_refused_with_its_cause(saved, names, cause):
    with pytest.raises(DataError, match=cause):
        open_dataset(saved(dict.fromkeys(names, b"x")))


def test_a_folder_of_train_and_test_gives_the_part_asked_for(tmp_path):
    write_folder(tmp_path, {"train/cat/1.png": b"", "test/dog/2.png": b""})
    assert open_dataset(tmp_path, split="test").labels == ["dog"]
    assert open_dataset(f"{tmp_path}:train").labels == ["cat"]


def test_linked_classes_are_followed_and_loops_are_not(tmp_path):
    write_folder(tmp_path, {"set/cat/1.png": b"", "elsewhere/2.png": b""})
    (tmp_path / "set/dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/cat/loop").symlink_to(tmp_path / "set")
    (tmp_path / "set/cat/to-dog").symlink_to(tmp_path / "set/dog")
    (tmp_path / "elsewhere/to-cat").symlink_to(tmp_path / "set/cat")
    assert open_dataset(tmp_path / "set").ids == ["cat/1.png", "dog/2.png"]


def tree(text):
    return {name: name.encode() for name in text.split()}


def test_train_and_val_are_both_parts_and_the_user_is_told(saved):
    both = saved(tree("train/a/1.png train/b/2.png val/a/3.png"))
    test = open_dataset(both, split="test")
    assert (len(open_dataset(both, split="train")), test.ids) == (2, ["a/3.png"])
    assert test.notes[-1].endswith("The part to test on is its folder 'val'.")


def test_test_is_taken_before_val(saved):
    every = saved(tree("train/a/1.png valid/a/2.png test/a/3.png"))
    assert open_dataset(every, split="test").ids == ["a/3.png"]


@pytest.mark.parametrize("held_out", ["test", "val"])
def test_each_class_may_hold_its_own_parts(saved, held_out):
    both = saved(tree(f"a/train/1.png a/{held_out}/2.png b/train/3.png b/train/4.png"))
    assert open_dataset(both, split="train").labels == ["a", "b", "b"]
    assert open_dataset(both, split="test").ids == [f"a/{held_out}/2.png"]


def test_folders_within_folders_need_a_choice_of_level(saved):
    nested = saved(tree("a/airfield/1.png a/alley/dark/2.png b/barn/3.png"))
    with pytest.raises(
        DataError, match=r"outer for the classes 'a', 'b', or .* inner for 'airfield'"
    ):
        open_dataset(nested).required_labels()
    assert open_dataset(nested, label_column="outer").labels == ["a", "a", "b"]
    assert open_dataset(nested, label_column="inner").labels == ["airfield", "alley/dark", "barn"]


def test_masks_are_not_trained_on(saved):
    masked = saved(tree("a/images/1.png a/masks/1.png b/images/1.png b/masks/1.png"))
    with pytest.raises(DataError, match=r"every class has the same subfolders.* add :images"):
        open_dataset(masked).required_labels()
    assert open_dataset(f"{masked}:images").ids == ["a/images/1.png", "b/images/1.png"]
    with pytest.raises(DataError, match="none of its classes has a subfolder 'photos'"):
        open_dataset(f"{masked}:photos")


def test_a_copy_of_the_folder_inside_it_is_no_class(saved):
    files = tree("a/1.png b/2.png again/a/1.png again/b/2.png")
    dataset = open_dataset(saved(files))
    assert dataset.ids == ["a/1.png", "b/2.png"]
    assert "Passed over the folder 'again'" in dataset.notes[1]
    with pytest.raises(DataError, match="'again' holds the other classes again"):
        open_dataset(saved(files | tree("again/b/3.png"))).required_labels()


def test_images_need_no_suffix_and_other_files_are_counted(saved):
    files = {"a/download": encoded(IMAGES[0], "JPEG"), "a/get.2": encoded(IMAGES[0])}
    dataset = open_dataset(saved(files | tree("b/1.png b/2.dcm LICENSE boxes/1.xml boxes/2.xml")))
    assert (dataset.ids, dataset.labels) == ([*files, "b/1.png"], ["a", "a", "b"])
    assert dataset.notes[1].endswith("Passed over 4 files (.xml: 2, no suffix: 1, .dcm: 1).")


def test_a_class_that_cannot_be_read_does_not_vanish(saved):
    with pytest.raises(DataError, match=r"the class 'c' would vanish.*'c/3\.jp2'"):
        open_dataset(saved(tree("a/1.png b/2.png c/3.jp2"))).required_labels()


def test_a_file_may_be_a_text_and_its_folder_its_class(saved):
    files = {"bad/1.txt": "café".encode("utf-16"), "good/2.TXT": "thé".encode("cp1252")}
    both = {f"{part}/{name}": file for name, file in files.items() for part in ("train", "test")}
    path = saved(both | {"train/urls.txt": b"http://"})
    dataset = open_dataset(path, split="train", encoding="cp1252")
    assert (list(dataset), dataset.labels) == (["café", "thé"], ["bad", "good"])
    assert "not UTF-8" in str(list(open_dataset(path, split="test"))[1])


def test_columns_of_ones_and_zeros_give_the_labels(saved):
    files, table = tree("1.png 2.png"), b"filename, cat, dog\n1.png, 0, 1\n2.png, 1, 0\n"
    assert open_dataset(saved(files | {"_classes.csv": table})).labels == ["dog", "cat"]
    files |= tree("3.png") | {"_classes.csv": table + b"3.png, 1, 1"}
    with pytest.raises(DataError, match=r"rows have several labels.* on line 4"):
        open_dataset(saved(files)).required_labels()


@pytest.mark.parametrize(("folder", "labels"), [("all_photos", None), ("cat", ["cat", "cat"])])
def test_one_folder_around_test_images_is_a_label_only_if_it_is_a_class(saved, folder, labels):
    test = open_dataset(saved(tree(f"{folder}/1.png {folder}/2.png")))
    test, notes = without_hidden_labels(test, {"cat", "dog"})
    assert (test.labels, "taken as unlabelled" in "".join(notes)) == (labels, labels is None)


@pytest.mark.parametrize("form", ["TIFF", "GIF", "PNG", "WEBP"])
def test_the_user_is_told_that_only_a_first_page_is_read(saved, form):
    pages = encoded(IMAGES[0], form, save_all=True, append_images=[Image.fromarray(~IMAGES[0])])
    dataset = open_dataset(saved({"1.tif": pages, "2.png": encoded(IMAGES[0])}))
    assert "Of 2 images looked at, 1 had several pages or frames" in dataset.notes[1]


@pytest.mark.parametrize(("top", "share"), [(4095, "a sixteenth"), (1023, "1/64"), (60000, None)])
def test_the_user_is_told_that_deep_images_use_little_of_their_range(saved, top, share):
    files = {f"{level}.png": encoded(np.uint16([[0, level]])) for level in (100, top)}
    told = re.findall("use only (.*) of their range", " ".join(open_dataset(saved(files)).notes))
    assert told == ([share] if share else [])
