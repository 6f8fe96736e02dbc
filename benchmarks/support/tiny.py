"""A tiny image encoder and random inputs, for tests of the service."""

import base64
import io

import numpy as np
from PIL import Image

SIDE, DIMENSION = 8, 6


def save_tiny_encoder(path, seed=0):
    import torch

    from models.files import save_encoder
    from models.image.encoder import ImageEncoder
    from reaas.bounds import Conv, Flatten, Graph, Linear, ReLU

    generator = torch.Generator().manual_seed(seed)

    def weights(*shape):
        return torch.randn(*shape, generator=generator) / 4

    layers = [
        Conv(weights(4, 3, 2, 2), weights(4), stride=2),
        ReLU(),
        Flatten(),
        Linear(weights(DIMENSION, SIDE * SIDE), weights(DIMENSION)),
    ]
    save_encoder(ImageEncoder(Graph.chain((3, SIDE, SIDE), layers)), path)
    return path


def random_images(count, seed=0, side=SIDE):
    return np.random.default_rng(seed).integers(0, 256, (count, side, side, 3), np.uint8)


def png_input(image, **fields):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG")
    return {"image": base64.b64encode(file.getvalue()).decode(), **fields}


def npz_bytes(images, **arrays):
    file = io.BytesIO()
    np.savez(file, images=images, **arrays)
    return file.getvalue()


def coloured_images(count, seed=0):
    """Noisy images of two colours, in turn, and their labels."""
    images = random_images(count, seed) // 8
    images[0::2, ..., 0] += 200
    images[1::2, ..., 2] += 200
    return images, np.resize(["red", "blue"], count)
