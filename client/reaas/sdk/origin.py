"""Arrays that know their encoder, so that features, a head and its radii stay on one digest."""

from typing import Any

import numpy as np


class EncoderArray(np.ndarray):
    """Features or feature radii. Slices, copies and arithmetic keep the digest; files do not."""

    encoder_digest: str | None = None

    def __array_finalize__(self, source: object) -> None:
        self.encoder_digest = origin_of(source)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else from_encoder(array, self.encoder_digest)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce__(self) -> Any:
        return np.asarray(self).__reduce__()  # a pickle opens without this package


def from_encoder(array: np.ndarray, digest: str | None) -> np.ndarray:
    if digest is None:
        return array
    marked = array.view(EncoderArray)
    marked.encoder_digest = digest
    return marked


def origin_of(values: object) -> str | None:
    return values.encoder_digest if isinstance(values, EncoderArray) else None
