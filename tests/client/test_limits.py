"""Hostile files, all read by one process that has 200 MB and ten seconds to spare."""

import gzip
import io
import json
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest
from scipy.io import savemat

from tests.client.files import write_zip
from tests.support.shared import ROOT

MIB = 2**20


def npy_header(shape, dtype="|u1"):
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue()


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    return write_zip(io.BytesIO(), files, compression).getvalue()


def deflated_zeros(head, mebibytes):
    """Repeating one flushed block makes gigabytes without compressing them."""
    packer = zlib.compressobj(wbits=-15)
    start = packer.compress(head) + packer.flush(zlib.Z_FULL_FLUSH)
    block = packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH)
    return start + block * mebibytes + packer.flush()


def bomb(name, mebibytes, head=b"", claimed=None, beside=()):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, deflated_zeros(head, mebibytes))
        entry = archive.getinfo(name)
        entry.compress_type = zipfile.ZIP_DEFLATED
        entry.file_size = claimed or len(head) + mebibytes * MIB
        for other in beside:
            archive.writestr(*other)
    return file.getvalue()


def png(side, mebibytes):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0))
    data = chunk(b"IDAT", b"\x78\x9c" + deflated_zeros(b"", mebibytes))
    return b"\x89PNG\r\n\x1a\n" + header + data + chunk(b"IEND", b"")


def matlab_claiming(count):
    savemat(file := io.BytesIO(), {"y": [1], "X": np.zeros((32, 32, 3, 2), "u1")})
    return file.getvalue().replace(struct.pack("<2I", 3, 2), struct.pack("<2I", 3, count))


def matlab_bomb():
    """3 GiB of pixels, in an array that claims two images."""
    savemat(file := io.BytesIO(), {"y": [1], "X": np.zeros((32, 32, 3, 2), "u1")})
    labels, _, pixels = file.getvalue().rpartition(struct.pack("<2I", 14, 6200))
    head = struct.pack("<2I", 14, 3072 * MIB + 56) + pixels[:48] + struct.pack("<2I", 2, 3072 * MIB)
    packed = b"\x78\x9c" + deflated_zeros(head, 3072)
    return labels + struct.pack("<2I", 15, len(packed)) + packed


def object_array():
    np.savez(file := io.BytesIO(), images=np.array([None, [1]], dtype=object))
    return file.getvalue()


def endless_directory(count=1_000_000):
    entry = b"PK\x01\x02" + bytes(42)
    size = len(entry) * count
    return entry * count + b"PK\x05\x06" + struct.pack("<4H2IH", 0, 0, 1, 1, size, 0, 0)


ONE_IMAGE = [("images.npy", npy_header((1, 2, 2)) + bytes(4))]
CASES = {
    "a PNG of 81 megapixels": (lambda: zipped({"a.png": png(9000, 232)}), "limit is 64,000,000"),
    "a PNG of 900 megapixels": (lambda: zipped({"a.png": png(30000, 2600)}), "limit of 64,000,000"),
    "a zip of 3 GiB": (lambda: bomb("a.png", 3072), "unpacks to 3,221,225,472 bytes"),
    "a zip of one 1 GiB file": (lambda: bomb("a.png", 1024), "the limit is 268,435,456"),
    "a zip that understates": (lambda: bomb("a.png", 1024, claimed=100), "damaged in the zip"),
    "a zip of bzip2": (lambda: zipped({"a.png": b"a"}, zipfile.ZIP_BZIP2), "other than deflate"),
    "a zip of a million entries": (endless_directory, "lists more files"),
    "a zip of 300,000 entries": (lambda: endless_directory(300_000), "lists more files"),
    "a zip that climbs out": (lambda: zipped({"../a.png": b"a"}), "leads out"),
    "a zip with a root": (lambda: zipped({"/etc/a.png": b"a"}), "leads out"),
    "a zip with a drive": (lambda: zipped({"C:\\a.png": b"a"}), "leads out"),
    "an npz of 3 GiB": (
        lambda: bomb("images.npy", 3072, npy_header((3072, 1024, 1024))),
        "unpacks to",
    ),
    "an npz of too many images": (
        lambda: bomb("images.npy", 1024, npy_header((2**30, 1, 1))),
        "more than 100,000 inputs",
    ),
    "an npz of one vast image": (
        lambda: bomb("images.npy", 1024, npy_header((1, 2**15, 2**15))),
        "limit is 64,000,000",
    ),
    "an npz of too many labels": (
        lambda: bomb("labels.npy", 250, npy_header((250 * MIB,)), beside=ONE_IMAGE),
        "1 inputs and 262,144,000 labels",
    ),
    "an npz of one vast id": (
        lambda: bomb("ids.npy", 250, npy_header((1,), f"|S{250 * MIB}"), beside=ONE_IMAGE),
        "longer than 1000 characters",
    ),
    "an npz whose header lies": (
        lambda: zipped({"images.npy": npy_header((1000, 1000, 1000)) + bytes(9)}),
        "lacks the shape",
    ),
    "an npz with a vast header": (
        lambda: bomb("images.npy", 1024, b"\x93NUMPY\x02\x00" + struct.pack("<I", 2**30)),
        "header of the array 'images' is damaged",
    ),
    "an npz of an array an image": (
        lambda: zipped({f"{number}.npy": b"" for number in range(1001)}),
        "stack them as 'images'",
    ),
    "an npz of objects": (object_array, "never unpickled"),
    "deeply nested JSON": (lambda: b'{"pixels":' + b"[" * 10**6, "nested too deeply"),
    "JSON of empty lists": (lambda: b'{"pixels":[' + b"[]," * 10**7 + b"[]]}", "too many lists"),
    "an endless line": (lambda: b"x" * 40 * MIB, "passes 33,554,432 bytes"),
    "endless blank lines": (lambda: b"\n" * 20 * MIB, "blank lines"),
    "too many lines": (lambda: b'{"text":""}\n' * 100_001, "more than 100,000 inputs"),
    "too many words": (lambda: b'{"text":"' + b"a " * 10**7 + b'"}', "more than 20,000 words"),
    "local/train-images-idx3-ubyte.gz": (
        lambda: gzip.compress(struct.pack(">4i", 2051, 10**6, 1000, 1000)),
        "the limit is 2,147,483,648",
    ),
    "local/t10k-images-idx3-ubyte": (
        lambda: struct.pack(">4i", 2051, 10**6, 28, 28),
        "lacks the shape",
    ),
    "local/test_32x32.mat": (lambda: matlab_claiming(MIB), "more than the limit"),
    "local/train_32x32.mat": (matlab_bomb, "is damaged"),
    "local/test_batch": (lambda: b"\x80\x02T\xff\xff\xff\x7f", "not a CIFAR batch"),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    (folder / "local").mkdir()
    for name, (make, _) in CASES.items():
        (folder / name).write_bytes(make())
    command = [sys.executable, "-m", "tests.client.capped_read", *(folder / name for name in CASES)]
    output = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    return dict(zip(CASES, json.loads(output), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_a_hostile_file_is_refused_within_the_caps(refusals, name):
    assert CASES[name][1] in refusals[name]
