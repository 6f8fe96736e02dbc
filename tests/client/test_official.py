import gzip
import os
import pickle
import struct

import numpy as np
import pytest
from scipy.io import savemat

from reaas.data import open_dataset
from reaas.errors import DataError
from tests.client.files import encoded, noise, pixels_of, write_folder

IMAGES, LABELS = noise(4, 32, 32), [3, 0, 9, 1]
PLANES = IMAGES.transpose(0, 3, 1, 2).reshape(4, -1)


def assert_reads(source, images, labels=LABELS, split=None):
    dataset = open_dataset(source, split=split)
    np.testing.assert_array_equal(pixels_of(dataset), images)
    assert dataset.labels == [str(label) for label in labels]


def test_cifar10_binary_joins_its_training_batches(tmp_path):
    records = np.column_stack([np.uint8(LABELS), PLANES])
    parts = {"data_batch_1": records[:1], "data_batch_2": records[1:], "test_batch": records[:2]}
    write_folder(tmp_path, {f"{name}.bin": part.tobytes() for name, part in parts.items()})
    assert_reads(tmp_path, IMAGES, split="train")
    assert_reads(f"{tmp_path}:test", IMAGES[:2], LABELS[:2])
    assert_reads(tmp_path / "test_batch.bin", IMAGES[:2], LABELS[:2], split="train")
    with pytest.raises(DataError, match=r"choose a part .*:train or .*:test"):
        open_dataset(tmp_path)


def test_cifar100_binary_gives_its_fine_labels(tmp_path):
    np.column_stack([np.uint8([7] * 4), np.uint8(LABELS), PLANES]).tofile(tmp_path / "test.bin")
    assert_reads(tmp_path, IMAGES)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_pickles_are_read_without_running_their_code(tmp_path, protocol, order):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    data = np.asarray(PLANES, order=order)
    batch = {"batch_label": Trap(), "labels": LABELS, "data": data, "filenames": ["a"] * 4}
    (tmp_path / "test_batch").write_bytes(pickle.dumps(batch, protocol))
    assert_reads(tmp_path, IMAGES)
    assert not (tmp_path / "sprung").exists()


def test_a_cifar_pickle_as_python_2_wrote_it_is_read(tmp_path):
    def string(text):
        return b"U" + bytes([len(text)]) + text

    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85" + string(b"b")
    array += b"\x87R(K\x01K\x04M\x00\x0c\x86cnumpy\ndtype\n" + string(b"u1") + b"K\x00K\x01\x87R"
    array += b"\x89T" + struct.pack("<i", PLANES.size) + PLANES.tobytes() + b"tb"
    labels = b"]q\x05(" + b"".join(b"K" + bytes([label]) for label in LABELS) + b"e"
    file = b"\x80\x02}(" + string(b"labels") + b"q\x04" + labels + string(b"data") + array + b"u."
    np.testing.assert_array_equal(pickle.loads(file, encoding="bytes")[b"data"], PLANES)
    assert_reads(write_folder(tmp_path, {"test_batch": file}), IMAGES)


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_mnist_is_read_packed_or_not(tmp_path, suffix, pack):
    digits = noise(4, 28, 28, 1)
    images = struct.pack(">4i", 2051, 4, 28, 28) + digits.tobytes()
    labels = struct.pack(">2i", 2049, 4) + bytes(LABELS)
    files = {"t10k-images-idx3-ubyte": images, "t10k-labels-idx1-ubyte": labels}
    assert_reads(write_folder(tmp_path, {n + suffix: pack(f) for n, f in files.items()}), digits)


def test_svhn_label_10_is_the_digit_0(tmp_path):
    contents = {"X": IMAGES.transpose(1, 2, 3, 0), "y": np.uint8([[3], [10], [9], [1]])}
    savemat(tmp_path / "test_32x32.mat", contents, do_compression=True)
    assert_reads(tmp_path / "test_32x32.mat", IMAGES)


def test_a_mat_file_with_an_unknown_type_of_value_is_refused(tmp_path):
    savemat(file := tmp_path / "test_32x32.mat", {"X": np.zeros((2, 2, 3, 2), "u1"), "y": [1, 2]})
    file.write_bytes(
        file.read_bytes().replace(struct.pack("<2I", 2, 24), struct.pack("<2I", 99, 24))
    )
    with pytest.raises(DataError, match="damaged"):
        open_dataset(file)


def test_stl10_is_column_major(tmp_path):
    photos = noise(4, 96, 96)
    columns = b"".join(photo.tobytes(order="F") for photo in photos)
    write_folder(tmp_path, {"train_X.bin": columns, "train_y.bin": bytes(LABELS)})
    assert_reads(tmp_path, photos)


def test_tiny_imagenet_is_tested_on_its_labelled_validation_images(tmp_path):
    files = {"wnids.txt": b"n1\nn2\n", "train/n1/n1_boxes.txt": b"", "test/images/t.JPEG": b""}
    files |= {f"train/n{i}/images/n{i}_0.JPEG": encoded(IMAGES[i]) for i in (1, 2)}
    files["val/images/val_0.JPEG"] = encoded(IMAGES[0])
    files["val/val_annotations.txt"] = b"val_0.JPEG\tn2\t0\t32\t44\t62\n"
    write_folder(tmp_path, files)
    assert_reads(tmp_path, IMAGES[1:3], ["n1", "n2"], split="train")
    assert_reads(tmp_path, IMAGES[:1], ["n2"], split="test")
