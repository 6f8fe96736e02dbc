"""Reading a text encoder from its file, and describing it at registration."""

from typing import Any

import torch
from torch import Tensor

from kinds.facts import EncoderFacts
from models.encoder import EncoderError
from models.text.encoder import TextEncoder
from models.text.lstm import LstmEncoder
from models.text.pooled import PooledEncoder
from reaas.words.lexicon import LEXICON_TENSOR, Lexicon

ARCHITECTURES: dict[str, type[TextEncoder]] = {
    PooledEncoder.architecture: PooledEncoder,
    LstmEncoder.architecture: LstmEncoder,
}


def read_text_encoder(
    tensors: dict[str, Tensor], header: dict[str, Any], device: torch.device
) -> TextEncoder:
    """The encoder stays on the CPU whatever the device: its steps are too small for a GPU."""
    if header["architecture"] not in ARCHITECTURES:
        raise EncoderError(f"this release has no text encoder {header['architecture']!r}")
    lexicon = Lexicon.from_bytes(tensors[LEXICON_TENSOR].numpy().tobytes())
    weights = {name: tensor for name, tensor in tensors.items() if name != LEXICON_TENSOR}
    return ARCHITECTURES[header["architecture"]](
        lexicon, weights, header["terms"], header["provenance"]
    )


def examine_text_encoder(encoder: TextEncoder) -> tuple[TextEncoder, EncoderFacts]:
    features, certificate = encoder.costs
    return encoder, EncoderFacts(
        dimension=encoder.dimension,
        methods=[encoder.method],
        default_method=encoder.method,
        costs={"features": features, f"f2iperturb/{encoder.method}": certificate},
        max_words=encoder.lexicon.max_words,
    )
