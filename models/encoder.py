"""What encoders of every backend share. This module does not load torch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from reaas.errors import ReaasError

if TYPE_CHECKING:
    from torch import Tensor

# Methods that need a library which an installation may lack.
OPTIONAL_METHODS = {"auto_lirpa": "auto_LiRPA"}
MAX_FILE_BYTES = 2**31 - 1
# Raise this when registration comes to find more. Stored encoders are then examined again.
EXAMINATION = 4
# What readers and torch raise on a header or tensors that do not describe a network.
MALFORMED = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class EncoderError(ReaasError):
    """An encoder's file cannot be read, or its network cannot be certified."""


class AnyEncoder(Protocol):
    modality: ClassVar[str]
    backend: ClassVar[str]  # its key in `BACKENDS`

    @property
    def terms(self) -> str: ...

    @property
    def provenance(self) -> dict[str, Any]: ...

    def to_file(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors and the JSON header. The digest leaves out the header's `proof`."""


def installed_optional_methods() -> list[str]:
    return [method for method, library in OPTIONAL_METHODS.items() if find_spec(library)]


def is_out_of_memory(error: Exception) -> bool:
    import torch

    # torch's CPU allocator raises a plain RuntimeError.
    exhausted = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return exhausted or "DefaultCPUAllocator" in str(error)


@contextmanager
def running() -> Iterator[None]:
    """For the first runs of a provider's network, where a fault is the network's."""
    try:
        yield
    except MALFORMED as error:
        cause = " ".join(str(error).split())[:300]
        raise EncoderError(f"the model does not run as an encoder: {cause}") from error


def tensors_under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name[len(prefix) :]: tensors[name] for name in tensors if name.startswith(prefix)}


def prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}
