import sys

import pyarrow
import pytest

from reaas.data import ReaderLimits, open_dataset
from reaas.errors import DataError, LimitError
from tests.client.files import as_parquet, write_folder

FILES = [bytes([number]) * 10 for number in range(7)]


@pytest.fixture
def saved(tmp_path):
    def save(columns, **settings):
        (tmp_path / "set.parquet").write_bytes(as_parquet(columns, **settings))
        return tmp_path / "set.parquet"

    return save


@pytest.mark.parametrize("group", [2, 100])
@pytest.mark.parametrize(
    "images",
    [
        {"image": [{"bytes": file, "path": "a.png"} for file in FILES]},
        {"img": FILES, "text": ["a caption"] * 7},
        {"image": [{"bytes": None, "path": f"{number}.png"} for number in range(7)]},
        {"file_name": [f"{number}.png" for number in range(7)]},
    ],
    ids=["hub", "bytes", "hub-paths", "paths"],
)
def test_parquet_gives_labelled_images(tmp_path, saved, images, group):
    write_folder(tmp_path, {f"{number}.png": file for number, file in enumerate(FILES)})
    dataset = open_dataset(saved(images | {"label": range(7)}, row_group_size=group))
    assert (dataset.modality, list(dataset), dataset.labels) == ("image", FILES, list("0123456"))
    assert list(dataset.select([1, 4, 5])) == [FILES[1], FILES[4], FILES[5]]


def test_parquet_gives_labelled_texts(saved):
    classes = pyarrow.array(["pos", "neg"]).dictionary_encode()
    dataset = open_dataset(saved({"Sentence": ["naïve", "bad"], "label": classes, "id": [7, None]}))
    assert (list(dataset), dataset.labels) == (["naïve", "bad"], ["pos", "neg"])
    assert dataset.ids == ["7", "1"]


def test_a_missing_or_oversized_image_fails_alone(saved):
    path = saved({"image": [b"a", None, b"a" * 11]})
    good, missing, large = open_dataset(path, ReaderLimits(max_file_bytes=10))
    assert (good, str(missing)) == (b"a", "the row holds no image")
    assert "the limit is 10" in str(large)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"text": ["a"] * 101}, "more than 100 inputs"),
        ({"text": ["a" * 20_000]}, "unpacks to"),
        ({"text": ["a" * 1000] * 100}, "unpacks to"),
        ({"image": [b"a" * 1000] * 100}, "unpacks to"),
        ({"text": ["a"], "label": ["a" * 1001]}, "longer than 1000"),
    ],
    ids=["rows", "size", "repeated-text", "repeated-image", "label"],
)
def test_parquet_keeps_to_the_limits(saved, columns, cause):
    with pytest.raises(LimitError, match=cause):
        list(open_dataset(saved(columns), ReaderLimits(max_inputs=100, max_bytes=10_000)))


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"x": [1]}, "none of its columns, 'x', is known.*--text-column"),
        ({"text": ["a"], "id": [[1, 2]]}, "'id' holds lists"),
        ({"image": [[1, 2]]}, "'image' holds lists"),
        ({"text": ["a", "b"], "label": [1, None]}, "row 2 has no label"),
    ],
)
def test_an_ambiguous_parquet_file_is_refused_with_its_cause(saved, columns, cause):
    with pytest.raises(DataError, match=cause):
        open_dataset(saved(columns))


def test_without_pyarrow_the_message_says_what_to_install(saved, monkeypatch):
    path = saved({"text": ["a"]})
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(DataError, match=r"pip install 'reaas\[parquet\]'"):
        open_dataset(path)
