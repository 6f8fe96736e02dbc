"""Within a certified radius no other label is served, by any certifier, locally or hosted.

A new certifier is one more row of `CASES`.
"""

import csv
import io
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice

import numpy as np
import pytest
import torch
from PIL import Image
from sqlalchemy import update

import reaas
from db.tables import noise_secret
from models import ImageEncoder, save_encoder
from reaas.bounds import Flatten, Graph, Linear, ReLU
from reaas.certification.head import Head
from reaas.certification.methods.edits.votes import word_offsets
from reaas.words.tokeniser import TOKENISER_VERSION
from tests.hosted.heads import CLASSES, guarded_head, random_head, sdk_of
from tests.service.stepped import SteppedService
from tests.support.stack import Stack
from tests.text.encoders import OTHER_WORDS, SYNONYMS, random_encoder, replaced

# The encoder projects onto a plane, which the heads cut into three equal sectors. So radii are
# nearly exact, and the shortest way to another class is known.
SHAPE, SIGMA = (4, 4, 3), 0.25
PLANE = np.stack([np.ones(48), (-1.0) ** (np.arange(48) // 3)]) / 48**0.5  # on HWC pixels
ANGLES = np.arange(3) * 2 * np.pi / 3
SECTORS = np.stack([np.cos(ANGLES), np.sin(ANGLES)], axis=1)
STRONG_WORDS = ["good", "bad", "film"]  # for each class of the head for edits
SEEDED_SECRET = update(noise_secret).values(secret=bytes(range(32)))
LEXICON = random_encoder("pooled").lexicon


def linear(weight, bias=0.0):
    weight = torch.tensor(weight, dtype=torch.float64)
    return Linear(weight, torch.full((len(weight),), bias, dtype=torch.float64))


def plane_encoder():
    rows = PLANE.reshape(2, *SHAPE).transpose(0, 3, 1, 2).reshape(2, -1)
    return ImageEncoder(Graph.chain((3, 4, 4), [Flatten(), linear(rows)]), [0.5], [1.0])


def sector_head(certifier, **settings):
    both_signs = np.vstack([np.eye(2), -np.eye(2)])
    layers = [linear(SECTORS)]
    if certifier in ("crown", "smoothing"):  # the same function, through a hidden layer
        layers = [linear(both_signs), ReLU(), linear(SECTORS @ both_signs.T)]
    return Head("test", certifier, CLASSES, Graph.chain([2], layers), settings)


def images_at(points):
    return list((0.5 + np.asarray(points) @ PLANE).reshape(-1, *SHAPE))


def images(number):
    return images_at(np.random.default_rng(0).uniform(-0.6, 0.6, (number, 2)))


def texts(number):
    random, words = np.random.default_rng(0), [*SYNONYMS, *OTHER_WORDS]
    return [" ".join(random.choice(words, random.integers(2, 9))) for _ in range(number)]


def towards_other_classes(image, label, radius):
    own = CLASSES.index(label)
    for way in (np.delete(SECTORS, own, axis=0) - SECTORS[own]) @ PLANE:
        yield image + 0.99 * radius * (way / np.linalg.norm(way)).reshape(SHAPE)


def with_synonyms(text, label, radius):
    for number in range(1, int(radius) + 1):
        yield from islice(replaced(text, LEXICON, number), 12)


def with_edits(text, label, radius):
    own, edits = STRONG_WORDS[CLASSES.index(label)], int(radius)
    words = sorted(text.split(), key=lambda word: word != own)
    for rival in STRONG_WORDS:
        if rival != own:
            yield " ".join([rival] * edits + words)
            yield " ".join([rival] * edits + words[edits:])


def with_padding(text, label, radius):
    """The guarded class loses its strongest words, and gains many. The other gains a few."""
    edits, strongest_first = int(radius), sorted(text.split(), key=lambda word: word != "bad")
    if label == "spam":
        for padding in ("good " * 20, "nice plot - " * 300, "x" * 101 + " \u597d" * 500):
            yield " ".join([padding, *["good"] * edits, *strongest_first[edits:], padding])
    else:
        yield " ".join(["bad"] * edits + strongest_first)
        yield " ".join(["bad"] * edits + strongest_first[:-edits])


def with_stickers(image, label, radius):
    """In each place on the diagonal, the strongest pattern for another class."""
    own, side = CLASSES.index(label), min(4, int(4 * radius))
    for way in (np.delete(SECTORS, own, axis=0) - SECTORS[own]) @ PLANE:
        pattern = (0.5 + 4 * way).reshape(SHAPE).clip(0, 1)
        for start in range(5 - side):
            place, moved = slice(start, start + side), image.copy()
            moved[place, place] = pattern[place, place]
            yield moved


def texts_of_strong_words(number):
    random = np.random.default_rng(0)
    chosen = zip(texts(number), random.choice(STRONG_WORDS, number), strict=True)
    return [" ".join([text, *[word] * random.integers(1, 8)]) for text, word in chosen]


@dataclass(frozen=True)
class Case:
    encoder: str
    head: Head
    inputs: list
    # Of an input, its label and a radius: inputs within that radius, as hostile as is cheap.
    moved: Callable
    asked: dict = field(default_factory=dict)
    asked_of_moved: dict = field(default_factory=dict)  # where that differs


CASES = {
    "margin": Case("plane", sector_head("margin"), images(30), towards_other_classes),
    "crown": Case("plane", sector_head("crown"), images(30), towards_other_classes),
    "smoothing": Case(
        "plane", sector_head("smoothing", sigma=SIGMA), images(12), towards_other_classes
    ),
    "noise": Case(
        "plane",
        sector_head("noise", sigma=SIGMA),
        images(80),
        towards_other_classes,
        {"radius": 0.12, "max_draws": 80},
    ),
    # Taking every draw gives radii that end close to a tie, where a few draws often mislead.
    "noise-in-full": Case(
        "plane",
        sector_head("noise", sigma=SIGMA),
        images(50),
        towards_other_classes,
        {"max_draws": 256},
        {"max_draws": 13},
    ),
    **{
        name: Case(
            "plane", sector_head(name, radius=0.25, masks=3, margin=1e-3), images(20), with_stickers
        )
        for name in ("masks", "double-masks")
    },
    "synonyms": Case("words", random_head(3, seed=1), texts(150), with_synonyms),
    "edits": Case(
        "words",
        random_head(
            3,
            "edits",
            settings={"tokeniser": TOKENISER_VERSION},
            tensors=word_offsets(STRONG_WORDS, 40 * torch.eye(3) - 20),
        ),
        texts_of_strong_words(40),
        with_edits,
    ),
    "guard": Case("words", guarded_head(), texts_of_strong_words(40), with_padding),
}


@pytest.fixture(scope="module")
def client(tmp_path_factory, words):
    home = tmp_path_factory.mktemp("served")
    save_encoder(plane_encoder(), home / "plane")
    stack = Stack(home / "home")
    stack.add_encoder("plane", home / "plane")
    stack.add_encoder("words", words)
    service = SteppedService(stack)
    service.change(lambda connection: connection.execute(SEEDED_SECRET))
    yield sdk_of(service, "alice")
    service.close()


@pytest.fixture(autouse=True)
def seeded_entropy(monkeypatch):
    """Fresh noise is still new at each call, and the same in every run of a test."""
    real, seeds = np.random.default_rng, count(1)
    monkeypatch.setattr(
        np.random, "default_rng", lambda seed=None: real(next(seeds) if seed is None else seed)
    )


def saved(client, folder, case):
    [digest] = [encoder.digest for encoder in client.encoders() if encoder.name == case.encoder]
    case.head.save(folder / "head.safetensors", digest)
    return folder


def locally(client, folder):
    runs = count()

    def answers(inputs, **asked):
        out = folder / f"run{next(runs)}"
        reaas.certify(None, inputs, out, client=client, head_from=folder, **asked)
        with (out / "results.csv").open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        # The file puts an apostrophe before what a spreadsheet would take for a formula.
        return [(row["prediction"].lstrip("'") or None, float(row["radius"])) for row in rows]

    return answers


def hosted(client, folder):
    client.add_classifier("mine", folder)

    def answers(inputs, **asked):
        return [(row.label, row.radius) for row in client.predict("mine", inputs, **asked)]

    return answers


def changed_labels(answers, case, found, stretch):
    """For each move within `stretch` times a radius, whether it was served another label."""
    moves = [
        (label, moved)
        for original, (label, radius) in zip(case.inputs, found, strict=True)
        if radius > 0
        for moved in case.moved(original, label, stretch * radius)
    ]
    served = answers([moved for _, moved in moves], **case.asked_of_moved)
    return [now not in (None, label) for (label, _), (now, _) in zip(moves, served, strict=True)]


@pytest.mark.parametrize("serve", [locally, hosted])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_no_other_label_is_served_within_a_radius(case, serve, client, tmp_path):
    answers = partial(serve(client, saved(client, tmp_path, case)), **case.asked)
    found = answers(case.inputs)
    assert len({label for label, radius in found if radius > 0}) > 1
    changed = changed_labels(answers, case, found, stretch=1)
    assert len(changed) >= 20 and sum(changed) == 0


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_same_moves_would_expose_a_radius_that_is_too_large(case, client, tmp_path):
    answers = partial(hosted(client, saved(client, tmp_path, case)), **case.asked)
    assert any(changed_labels(answers, case, answers(case.inputs), stretch=5))


def in_format(pixels, kind):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


@pytest.mark.parametrize("name", ["noise", "smoothing"])
def test_copies_of_an_image_get_one_answer_in_any_job_company_or_format(name, client, tmp_path):
    answers = partial(hosted(client, saved(client, tmp_path, CASES[name])), max_draws=300)
    pixels = np.rint(255 * images_at([[0.3, 0.1]])[0]).astype(np.uint8)
    copies = [pixels, pixels, in_format(pixels, "PNG"), in_format(pixels, "BMP")]
    found = answers(copies) + answers([*images(2), pixels])[2:] + answers([pixels])
    assert len({label for label, _ in found}) == 1 and found[0][1] > 0
    assert [radius for _, radius in found] == pytest.approx([found[0][1]] * 6, rel=1e-9)


def test_grey_saved_as_colour_has_the_same_votes(client, tmp_path):
    answers = hosted(client, saved(client, tmp_path, CASES["noise"]))
    colour = np.stack(images(20))
    (labels, radii), (grey_labels, grey_radii) = (
        zip(*answers(pixels), strict=True) for pixels in (colour, colour[..., :1])
    )
    assert labels == grey_labels and len(set(radii)) > 5
    assert radii == pytest.approx(3**0.5 * np.array(grey_radii))


def test_another_radius_or_limit_reads_the_same_stream_and_buys_no_other_chance(client, tmp_path):
    hosted(client, saved(client, tmp_path, CASES["noise"]))
    inputs = images(15)
    longest = client.predict("mine", inputs, max_draws=400)
    assert None in longest.labels and len(set(longest.labels)) == 4
    asked = [(0.01, 13), (0.01, 400), (0.1, 40), (0.1, 400), (0.3, 150), (50.0, 400), (None, 40)]
    runs = [client.predict("mine", inputs, radius=r, max_draws=most) for r, most in asked]
    for rows in zip(longest, *runs, strict=True):
        assert len({row.label for row in rows} - {None}) <= 1
        # What is proven depends on the number of draws alone, and never falls with it.
        assert len({(row.draws, row.radius) for row in rows}) == len({row.draws for row in rows})
        radii = [row.radius for row in sorted(rows, key=lambda row: row.draws)]
        assert radii == sorted(radii)
        assert all((row.label is None) == (row.radius == 0) for row in rows)
