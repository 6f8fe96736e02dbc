import numpy as np
import pytest
import torch
from PIL import Image

from reaas.data import open_dataset, to_pixels
from reaas.data.preparing import resized
from reaas.errors import DataError, InputError
from tests.client.files import encoded, noise, on_white, pixels_of, write_npz

IMAGES = noise(7)
GREY = noise(7, channels=1)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (IMAGES, IMAGES),
        (IMAGES.transpose(0, 3, 1, 2), IMAGES),
        (np.asfortranarray(IMAGES), IMAGES),
        (IMAGES.astype(np.int64), IMAGES),
        (np.concatenate([IMAGES, GREY], axis=3), on_white(IMAGES, GREY)),
        (IMAGES / 255, IMAGES / 255),
        ((IMAGES / 255).astype(">f4"), (IMAGES / 255).astype(np.float32)),
        (GREY[..., 0], GREY),
        (GREY.transpose(0, 3, 1, 2), GREY),
    ],
    ids=["nhwc", "nchw", "fortran", "int64", "rgba", "float", "big-endian", "nhw", "n1hw"],
)
def test_every_layout_of_an_array_gives_the_same_pixels(tmp_path, save, stored, expected):
    save(tmp_path / "set.npz", images=stored)
    dataset = open_dataset(tmp_path / "set.npz")
    np.testing.assert_array_equal(pixels_of(dataset), expected)
    np.testing.assert_array_equal(pixels_of(dataset.select([5, 1, 2])), expected[[1, 2, 5]])


@pytest.mark.parametrize("scale", [1, 255])
def test_alpha_is_drawn_on_white_in_a_list_of_whole_numbers_or_floats(scale):
    image = np.dstack([IMAGES[0], GREY[0]])
    (found,) = open_dataset([image if scale == 1 else image / scale])
    np.testing.assert_allclose(found * scale, on_white(IMAGES[0], GREY[0]), atol=0.5)


@pytest.mark.parametrize("name", ["images", "labels"])
def test_a_damaged_npz_is_refused_however_little_of_it_is_read(tmp_path, name):
    arrays = {"images": noise(3000), "labels": np.arange(3000)}
    content = bytearray(write_npz(tmp_path / "set.npz", **arrays).read_bytes())
    content[content.index(arrays[name].tobytes())] ^= 1
    (tmp_path / "set.npz").write_bytes(content)
    with pytest.raises(DataError, match="damaged: Bad CRC"):
        list(open_dataset(tmp_path / "set.npz").first(2))


def test_a_default_id_never_repeats_a_given_one():
    dataset = open_dataset({"texts": list("abcd"), "ids": ["1", None, "1-2", None]})
    assert dataset.ids == ["1", "1-3", "1-2", "3"]


def test_batches_keep_to_their_size(tmp_path):
    dataset = open_dataset(write_npz(tmp_path / "set.npz", images=IMAGES))
    assert [len(batch) for batch in dataset.batches(3 * IMAGES[0].nbytes)] == [3, 3, 1]


@pytest.mark.parametrize(
    "labels", [[3, 7], [[3], [7]], [[3, 7]], [3.0, 7.0], ["3.0e+00", " 7"], [b"3", b"7"]]
)
def test_labels_are_text_however_they_were_stored(tmp_path, labels):
    path = write_npz(tmp_path / "set.npz", images=IMAGES[:2], labels=labels, ids=["007", "=a"])
    dataset = open_dataset(path)
    assert (dataset.labels, dataset.ids) == (["3", "7"], ["007", "=a"])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"images": IMAGES.astype(np.float32)}, "divide by 255"),
        ({"images": IMAGES / 127.5 - 1}, "normalisation"),
        ({"images": IMAGES.reshape(7, -1)}, r"shape \(7, 90\)"),
        ({"images": IMAGES[0]}, r"shape \(6, 5, 3\)"),
        ({"images": IMAGES[:0]}, "empty"),
        ({"x": IMAGES}, "named 'images', and has 'x'"),
        ({"images": IMAGES, "labels": np.arange(6)}, "7 inputs and 6 labels"),
        ({"images": IMAGES, "labels": np.eye(7)}, "one-hot"),
        ({"images": IMAGES[:2], "labels": [1, np.nan]}, "input 1 has no label"),
        ({"images": IMAGES[:2], "ids": ["a", "a"]}, "inputs 0 and 1 have the same id, 'a'"),
    ],
)
def test_an_ambiguous_array_is_refused_with_its_cause(tmp_path, arrays, cause):
    with pytest.raises(DataError, match=cause):
        open_dataset(write_npz(tmp_path / "set.npz", **arrays))


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (1.5, r"\[0, 1\]"), (-0.1, "-0.1")])
def test_one_bad_image_in_an_array_fails_alone(value, cause):
    images = IMAGES / 255
    images[2, 0, 0, 0] = value
    inputs = list(open_dataset(images))
    with pytest.raises(InputError, match=cause):
        to_pixels(inputs.pop(2))
    np.testing.assert_array_equal(inputs, np.delete(images, 2, axis=0))


def test_tensors_pil_images_paths_and_bytes_are_all_images(tmp_path):
    for i, image in enumerate(IMAGES):
        (tmp_path / f"{i}.png").write_bytes(encoded(image))
    paths = sorted(tmp_path.iterdir())
    tensor = torch.from_numpy(IMAGES).permute(0, 3, 1, 2)
    pictures = [Image.fromarray(image) for image in IMAGES]
    for source in (tensor, list(tensor), pictures, paths, map(str, paths), map(encoded, IMAGES)):
        np.testing.assert_array_equal(pixels_of(open_dataset(source)), IMAGES)


def test_a_pair_is_inputs_and_labels_but_two_images_or_texts_are_inputs():
    assert open_dataset((IMAGES[:2], torch.tensor([4, 5]))).labels == ["4", "5"]
    assert open_dataset((IMAGES[0], IMAGES[1])).labels is None
    assert list(open_dataset(("good film", "see a.png"))) == ["good film", "see a.png"]


def test_resizing_keeps_colours_and_leaves_a_bad_image_bad():
    flat = np.full((40, 30, 3), [10, 20, 30], np.uint8)
    whole, floats, bad = resized(open_dataset([encoded(flat), flat / 255, b"junk"]), 8)
    np.testing.assert_allclose(whole, flat[:8, :8] / 255, rtol=1e-6)
    np.testing.assert_allclose(floats, flat[:8, :8] / 255, rtol=1e-6)
    assert isinstance(bad, InputError)
