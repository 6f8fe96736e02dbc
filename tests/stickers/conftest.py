"""Images whose class is their colour, and a service with tiny encoders in this process."""

import numpy as np
import pytest
import torch

import reaas
from models import ImageEncoder, save_encoder
from reaas.bounds import Flatten, Graph, Linear
from reaas.progress import Progress
from tests.client.files import write_npz
from tests.hosted.heads import sdk_of
from tests.service.stepped import SteppedService
from tests.support.stack import Stack
from tests.support.tiny import save_tiny_encoder

SIDE, COLOURS = 24, ["red", "green", "blue"]


def coloured(count, seed):
    random, classes = np.random.default_rng(seed), np.arange(count) % 3
    images = random.integers(98, 158, (count, SIDE, SIDE, 3), np.uint8)
    images[np.arange(count), :, :, classes] += 40
    return images, np.array(COLOURS)[classes]


def with_spot(image, colour):
    """Faint, and with a corner that says another colour loudly."""
    spotted = 128 + (image.astype(int) - 128) // 4
    spotted[:7, :7] = 255 * (np.array(COLOURS) == colour)
    return spotted.astype(np.uint8)


@pytest.fixture(scope="package")
def stepped(tmp_path_factory):
    home = tmp_path_factory.mktemp("stickers")
    stack = Stack(home / "home")
    means = torch.eye(3, dtype=torch.float64).repeat_interleave(16, dim=1) / 16
    graph = Graph.chain((3, 4, 4), [Flatten(), Linear(means, means.new_zeros(3))])
    save_encoder(ImageEncoder(graph), home / "colour")
    stack.add_encoder("colour", home / "colour")
    stack.add_encoder("tiny", save_tiny_encoder(home / "tiny"))
    service = SteppedService(stack)
    yield service
    service.close()


@pytest.fixture(scope="package")
def sdk(stepped):
    client = sdk_of(stepped, "alice")
    client.progress = Progress(shown=True)
    return client


@pytest.fixture(scope="package")
def data(tmp_path_factory):
    """The last three test images are spotted."""
    folder = tmp_path_factory.mktemp("colours")
    images, labels = coloured(24, 0)
    write_npz(folder / "train.npz", images=images, labels=labels)
    images, labels = coloured(6, 1)
    images[-3:] = [*map(with_spot, images[-3:], np.roll(COLOURS, 1))]
    write_npz(folder / "test.npz", images=images, labels=labels)
    return folder / "train.npz", folder / "test.npz"


@pytest.fixture(scope="package")
def runs(sdk, data, tmp_path_factory):
    """By certifier: its folder and its summary. Each head is hosted under that name."""
    found = {}
    for name, masks in ("masks", None), ("double-masks", 3):
        out = tmp_path_factory.mktemp(name)
        asked = {"threat": "sticker", "certifier": name, "encoder": "colour", "publish": name}
        found[name] = out, reaas.certify(*data, out, client=sdk, masks=masks, **asked)
    return found
