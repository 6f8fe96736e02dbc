"""A damaged file is read or refused by name; no reader ever fails in another way."""

import base64
import gzip
import io
import json
import os
import pickle
import struct
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from reaas.data import ReaderLimits, open_dataset, to_pixels
from reaas.errors import DataError, InputError
from tests.client.files import (
    as_parquet,
    as_workbook,
    as_zip64,
    encoded,
    noise,
    write_folder,
    write_zip,
)
from tests.client.test_full_depth import FILES

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 150))
IMAGES = noise(2, 2, 2)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def zipped(files):
    return write_zip(io.BytesIO(), files, zipfile.ZIP_STORED).getvalue()


ARRAYS = {"images.npy": npy(IMAGES), "labels.npy": npy(["a", "b"])}
LINES = [{"id": 1, "pixels": [[0.5]], "label": 2}]
LINES += [{"image": base64.b64encode(encoded(IMAGES[0])).decode(), "label": "b"}]


def matlab(compressed):
    contents = {"X": IMAGES.transpose(1, 2, 3, 0), "y": np.uint8([[10], [1]])}
    savemat(file := io.BytesIO(), contents, do_compression=compressed)
    return file.getvalue()[len(MATLAB_TITLE) :]


with zipfile.ZipFile(io.BytesIO(as_workbook({"a": {"text": ["b"], "label": [1]}}))) as book:
    BOOK = {name: book.read(name) for name in book.namelist()}
SHEET = "xl/worksheets/sheet1.xml"
MATLAB_TITLE = b"MATLAB 5.0 MAT-file".ljust(116)
IDX = struct.pack(">4i", 2051, 2, 2, 2) + bytes(8)
# A file's name, the bytes to damage, and what wraps them after, so that no checksum hides them.
SEEDS = {
    "npz": ("a.npz", zipped(ARRAYS), bytes),
    "images": ("a.npz", ARRAYS["images.npy"], lambda data: zipped(ARRAYS | {"images.npy": data})),
    "labels": ("a.npz", ARRAYS["labels.npy"], lambda data: zipped(ARRAYS | {"labels.npy": data})),
    "zip": ("a.zip", write_zip(io.BytesIO(), {"é/1.png": encoded(IMAGES[0])}).getvalue(), bytes),
    "tiff": ("a.tif", encoded(IMAGES[0], "TIFF"), bytes),
    **{
        name: ("a.png", FILES[name][0], bytes)
        for name in ("png", "tiff-lzw", "tiff-palette", "ppm-plain", "avif-10", "heic-10")
    },
    "jsonl": ("a.jsonl", "\n".join(map(json.dumps, LINES)).encode(), bytes),
    "array": ("a.json", json.dumps(LINES).encode(), bytes),
    "parquet": (
        "a.parquet",
        as_parquet({"image": [{"bytes": b"a"}], "label": [1]}, store_schema=False),
        bytes,
    ),
    "workbook": (
        "a.xlsx",
        BOOK[SHEET][BOOK[SHEET].index(b"<sheetData") :],
        lambda data: zipped(BOOK | {SHEET: BOOK[SHEET].partition(b"<sheetData")[0] + data}),
    ),
    "ids": ("a.csv", b"id,label\na,x\nb/c,y\n", bytes),
    "metadata": ("metadata.csv", b"file_name,label\na.png,x\n", bytes),
    "texts": ("a.csv", b'Title\nid;text;label\n1;"a ""b""\nc";x\n2;d;y\n', bytes),
    "paths": ("a.tsv", b"path\tlabel\na.png\tx\nb/c.png\ty\n", bytes),
    "idx": ("t10k-images-idx3-ubyte", IDX, bytes),
    "gzip": ("t10k-images-idx3-ubyte.gz", gzip.compress(IDX, mtime=0), bytes),
    "zip64": ("a.zip", as_zip64({"a/1.png": encoded(IMAGES[0])}), bytes),
    "svhn": ("test_32x32.mat", matlab(False), MATLAB_TITLE.__add__),
    "svhn-packed": ("test_32x32.mat", matlab(True), MATLAB_TITLE.__add__),
    "stl": ("test_X.bin", bytes(3 * 96 * 96), bytes),
    "stl-labels": ("test_y.bin", b"\1", bytes),
    "cifar": ("test_batch.bin", bytes(3073), bytes),
    "annotations": ("val_annotations.txt", b"a.JPEG\tn1\t0\t1\nb.JPEG\tn2\t0\t1\n", bytes),
    "pickle": ("test_batch", pickle.dumps({"labels": [1], "data": bytes(3072)}), bytes),
}
# Files that are read as part of their folder, and what else lies there.
FOLDERS = {"stl-labels": {"test_X.bin": bytes(3 * 96 * 96)}, "annotations": {}}
FOLDERS["metadata"] = {"a.png": b""}
SPLICES = st.sampled_from([b"\xff\xff\xff\x7f", b"\0", b"-", b"9" * 20, b'"', b"\r", b"\\ud800"])
EDITS = st.tuples(st.integers(0, 600), st.booleans(), SPLICES | st.binary(min_size=1, max_size=3))
DAMAGE = {"edits": st.lists(EDITS, min_size=1, max_size=3), "cut": st.none() | st.integers(0, 600)}
IN_A_PROCESS = ["svhn", "svhn-packed"]  # each example starts one, so they get fewer


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if seed not in IN_A_PROCESS])
@settings(max_examples=EXAMPLES)
@given(**DAMAGE)
def test_a_damaged_file_is_read_or_refused(tmp_path, seed, edits, cut):
    read_damaged(tmp_path, seed, edits, cut)


@pytest.mark.parametrize("seed", IN_A_PROCESS)
@settings(max_examples=EXAMPLES // 5)
@given(**DAMAGE)
def test_a_damaged_mat_file_is_read_or_refused(tmp_path, seed, edits, cut):
    read_damaged(tmp_path, seed, edits, cut)


def read_damaged(tmp_path, seed, edits, cut):
    name, original, wrap = SEEDS[seed]
    data = bytearray(original)
    for place, overwrites, splice in edits:
        start = place % len(data)
        data[start : start + len(splice) * overwrites] = splice
    (tmp_path / name).write_bytes(wrap(bytes(data[:cut])))
    source = write_folder(tmp_path, FOLDERS[seed]) if seed in FOLDERS else tmp_path / name
    try:
        dataset = open_dataset(source, ReaderLimits(max_pixels=10_000))
        inputs = list(dataset)
    except DataError as error:
        assert str(error)
        return
    assert len(inputs) == len(dataset) == len(dataset.labels or dataset)
    for raw in inputs:
        try:
            pixels = to_pixels(raw, 10_000)
        except InputError:
            continue
        assert pixels.dtype == np.uint8 or 0 <= pixels.min() <= pixels.max() <= 1
