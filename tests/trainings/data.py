"""Small labelled sets that a random encoder can tell apart."""

import csv
import io
import zipfile

import numpy as np
from PIL import Image

from tests.support.tiny import coloured_images


def zip_of(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def photos(count, seed=0, top=""):
    """PNG files by their paths, in a folder for each class."""
    files = {}
    for number, (image, label) in enumerate(zip(*coloured_images(count, seed), strict=True)):
        file = io.BytesIO()
        Image.fromarray(image).save(file, "PNG")
        files[f"{top}{label}/{number}.png"] = file.getvalue()
    return files


def reviews_csv(count, seed=0):
    random, table = np.random.default_rng(seed), io.StringIO()
    words = {"glad": ["good", "fine", "great"], "<b>sad</b>": ["bad", "dull", "poor"]}
    labels = [sorted(words)[number % 2] for number in range(count)]
    texts = [" ".join([*random.choice(words[label], 8), "<script>film"]) for label in labels]
    csv.writer(table).writerows([("review", "sentiment"), *zip(texts, labels, strict=True)])
    return table.getvalue().encode()


def stored(http, content, **query):
    response = http.post("/v1/uploads", content=content, params=query)
    assert response.status_code == 201, response.text
    return response.json()
