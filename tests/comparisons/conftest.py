import pytest
import torch

from models.image.encoder import ImageEncoder
from models.image.pretrain.convolutional import ConvolutionalNetwork
from reaas.certification.methods.seaas.stacks import Stacks
from reaas.data import open_dataset
from tests.client.digits import digits


def stacks(rows, *shape):
    return Stacks.of(open_dataset(digits(rows, *shape)))


@pytest.fixture(scope="package")
def encoder():
    """A small ReLU network on 8 x 8 grey images, with a normalisation to get wrong."""
    torch.manual_seed(0)
    return ImageEncoder(ConvolutionalNetwork((1, 8, 8), "base", 24).graph(), [0.4], [0.2])


@pytest.fixture(scope="package", autouse=True)
def short_heads():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("reaas.certification.methods.bounds.mlp.LEAST_STEPS", 50)
        yield
