"""Arrays of images in any usual layout, and whatever else a program holds in memory."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from reaas.data.dataset import Batch, Dataset, RawInput, ReaderLimits, checked_ids, one_by_one
from reaas.data.images import check_size, checked_values, to_pixels, upright_pixels
from reaas.data.inputs import checked_text, names_an_image, read_image_file
from reaas.data.labels import checked_labels
from reaas.errors import DataError, InputError, LimitError


def from_memory(source: Any, limits: ReaderLimits) -> Dataset:
    """Take inputs, `(inputs, labels)`, or a mapping of `images` or `texts`, `labels` and `ids`."""
    inputs, labels, ids = source, None, None
    if isinstance(source, Mapping):
        inputs = source.get("images", source.get("texts"))
        labels, ids = source.get("labels"), source.get("ids")
    elif isinstance(source, tuple) and len(source) == 2 and _is_labels(source[1]):
        inputs, labels = source
    inputs = _from_tensor(inputs)
    labels, ids = (
        None if column is None else np.asarray(_from_tensor(column)) for column in (labels, ids)
    )
    if isinstance(inputs, np.ndarray) and inputs.dtype.kind not in "OU":
        return from_array(inputs, labels, ids, limits)
    if isinstance(inputs, Image.Image | bytes):
        inputs = [inputs]
    if not isinstance(inputs, Iterable) or isinstance(inputs, str):
        raise DataError("give an array, a list of images, paths or texts, or the path of a file")
    items = list(inputs)
    limits.check_count(len(items))
    columns = ids_and_labels(len(items), ids, labels)
    if all(isinstance(item, str) for item in items) and not all(map(names_an_image, items)):
        return Dataset(*columns, "text", one_by_one(lambda i: checked_text(str(items[i]), limits)))
    return Dataset(*columns, "image", one_by_one(lambda i: _image(items[i], limits)))


def _is_labels(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(np.ndim(item) == 0 for item in value)
    shape = getattr(value, "shape", ())
    return len(shape) == 1 or shape[1:] == (1,)


def _from_tensor(value: Any) -> Any:
    if not hasattr(value, "detach"):
        return value
    tensor = value.detach().cpu()
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4  # numpy has no bfloat16
    return (tensor.float() if is_narrow else tensor).numpy()


def _image(item: Any, limits: ReaderLimits) -> RawInput:
    if isinstance(item, bytes):
        return item
    if isinstance(item, str | os.PathLike):
        return read_image_file(Path(item), limits)
    try:
        pixels = upright_pixels(item) if isinstance(item, Image.Image) else _from_tensor(item)
        pixels = np.asarray(pixels)
        if pixels.ndim == 3:
            pixels = checked_images(channels_last(pixels[None])[0])
        return to_pixels(pixels, limits.max_pixels)
    except InputError as error:
        return error
    except (DataError, OSError, ValueError) as error:
        return InputError(str(error))


def channels_last(images: np.ndarray) -> np.ndarray:
    """View NHW, NHWC or NCHW as NHWC. Where both fit, channels are last."""
    if images.ndim == 3 and images.shape[2] != 3:
        return images[..., None]
    if images.ndim == 4:
        if images.shape[3] in (1, 3):
            return images
        if images.shape[1] in (1, 3):
            return images.transpose(0, 2, 3, 1)
        if images.shape[3] == 4:
            return images
    raise DataError(
        f"images of shape {images.shape} are not count x height x width x channels (1 or 3), "
        "count x channels x height x width, or count x height x width"
    )


def checked_images(images: np.ndarray) -> np.ndarray:
    """Check the values of one image or many, channels last, and draw any alpha on white."""
    images = checked_values(images)
    if images.shape[-1] != 4:
        return images
    colour, alpha = images[..., :3], images[..., 3:]
    if images.dtype != np.uint8:
        return (colour * alpha + (1 - alpha)).clip(0, 1)
    ink = (255 - colour) * alpha.astype(np.uint16)
    return 255 - ((ink + 127) // 255).astype(np.uint8)


def check_layout(shape: tuple[int, ...], dtype: np.dtype, limits: ReaderLimits) -> None:
    """Refuse an array of images from its description, before any of it is read."""
    if dtype.kind not in "biuf":
        raise DataError(f"images must be numbers, not {dtype}")
    if 0 in shape:
        raise DataError(f"images of shape {shape} hold no pixels")
    count, height, width, _ = channels_last(np.broadcast_to(np.uint8(0), shape)).shape
    limits.check_count(count)
    try:
        check_size(height, width, limits.max_pixels)
    except InputError as error:
        raise LimitError(str(error)) from None
    if prod(shape[1:]) * dtype.itemsize > limits.max_file_bytes:
        raise LimitError(f"one image takes more than {limits.max_file_bytes:,} bytes, the limit")


def array_batches(
    take: Callable[[Sequence[int]], np.ndarray],
    image_bytes: int,
    positions: Sequence[int],
    max_bytes: int,
) -> Iterator[Batch]:
    step = max(1, max_bytes // image_bytes)
    for start in range(0, len(positions), step):
        images = np.ascontiguousarray(channels_last(take(positions[start : start + step])))
        try:
            batch: Batch = checked_images(images)
        except InputError:
            batch = [values_or_error(image) for image in images]
        yield batch


def values_or_error(image: np.ndarray) -> RawInput:
    try:
        return checked_images(image)
    except InputError as error:
        return error


def from_array(
    images: np.ndarray, labels: np.ndarray | None, ids: np.ndarray | None, limits: ReaderLimits
) -> Dataset:
    check_layout(images.shape, images.dtype, limits)

    def read(positions: Sequence[int], max_bytes: int) -> Iterator[Batch]:
        return array_batches(
            lambda rows: images[list(rows)], images[0].nbytes, positions, max_bytes
        )

    return Dataset(*ids_and_labels(len(images), ids, labels), "image", read)


def ids_and_labels(
    count: int, ids: np.ndarray | None, labels: np.ndarray | None
) -> tuple[list[str], list[str] | None]:
    given = [None] * count if ids is None else _column("ids", ids, count)
    names = checked_ids([None if name is None else str(name) for name in given])
    if labels is None:
        return names, None
    places = [f"input {name}" for name in names]
    return names, checked_labels(_column("labels", labels, count), places)


def check_column(name: str, shape: tuple[int, ...], count: int) -> None:
    if not shape or prod(shape) != max(shape):
        raise DataError(f"{name} of shape {shape} are not one value an input (one-hot?)")
    if prod(shape) != count:
        raise DataError(f"there are {count:,} inputs and {prod(shape):,} {name}")


def _column(name: str, values: np.ndarray, count: int) -> list[object]:
    check_column(name, values.shape, count)
    if values.dtype.kind == "S":
        return [value.decode(errors="surrogateescape") for value in values.ravel().tolist()]
    return values.ravel().tolist()
