"""What registration finds out about an image encoder: its constants, methods and costs."""

import math
from dataclasses import replace

from models.encoder import EncoderError, EncoderFacts
from models.image import ImageEncoder, Proof


def examine_image_encoder(encoder: ImageEncoder) -> tuple[ImageEncoder, EncoderFacts]:
    proof = Proof(encoder.graph.lipschitz_constants())
    if not all(map(math.isfinite, proof.constants)):
        raise EncoderError("the weights are too large, or not numbers: no constant can be proven")
    encoder = replace(encoder, stored_proof=proof)
    return encoder, EncoderFacts(
        dimension=encoder.dimension,
        methods=["lipschitz", "crown"],
        default_method="lipschitz",
        costs={
            "features": encoder.graph.multiply_adds / 1e10,
            "f2iperturb/lipschitz": 1e-5,
            "f2iperturb/crown": 2.0,
        },
        input_shape=encoder.graph.input_shape,
        lipschitz_constant=encoder.lipschitz_constant,
    )
