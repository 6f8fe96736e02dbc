"""What registration finds out about a pretrained encoder: that it runs, and how fast."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from kinds.facts import EncoderFacts
from models.encoder import EncoderError, running
from models.image.pixels import PixelEncoder
from models.pretrained.library import departures
from models.pretrained.runtime import RuntimeEncoder
from models.pretrained.sentences import SentenceEncoder
from models.pretrained.vision import VisionEncoder
from reaas.certification.threads import one_thread

MAX_DIMENSION = 2**16
_COSTED_WORDS, _TOKENS_A_WORD = 250, 1.4


def examine_vision(encoder: VisionEncoder) -> tuple[VisionEncoder, EncoderFacts]:
    noise = encoder.adapter.noise if encoder.adapter else None
    facts = _image_facts(encoder, noise=noise)
    with running():
        if found := departures(encoder):
            facts.warnings.append(
                f"it differs from what transformers does with such a model: {'; '.join(found)}"
                ". It keeps its features; to mend it, add the model again under a new name"
            )
    return encoder, facts


def examine_runtime(encoder: RuntimeEncoder) -> tuple[RuntimeEncoder, EncoderFacts]:
    warning = f"F2IPerturb and RVCL are not offered, because of {encoder.provenance['unbounded']}"
    return encoder, _image_facts(encoder, warnings=[warning])


def examine_sentences(encoder: SentenceEncoder) -> tuple[SentenceEncoder, EncoderFacts]:
    texts = ["the cat sat on a mat " * 100, "we sell old red cars " * 100]
    with running(), one_thread():
        prompt_tokens = encoder.prompt_tokens()
        _check_features(partial(encoder.features, texts))
        tokens = sum(len(encoder.read(text)[0]) for text in texts)
        seconds = _seconds(partial(encoder.features, texts)) / tokens
    return encoder, EncoderFacts(
        dimension=encoder.dimension,
        methods=[],
        default_method="",
        costs={"features": seconds * _COSTED_WORDS * _TOKENS_A_WORD},
        max_words=encoder.token_limit - prompt_tokens,
        prompt_tokens=prompt_tokens,
    )


def _image_facts(
    encoder: PixelEncoder,
    noise: tuple[float, float] | None = None,
    warnings: list[str] | None = None,
) -> EncoderFacts:
    channels, height, width = encoder.input_shape
    random, count = np.random.default_rng(0), min(max(encoder.block_size, 2), 4)
    pixels = random.random((count, height, width, channels))
    images = encoder.rescaling_of(pixels).forward(pixels)
    block = images[:1].expand(encoder.full_block_size, -1, -1, -1)
    draw = partial(encoder.noisy_features, block, 0.25)
    with running(), one_thread():
        _check_features(partial(encoder.features, pixels[:2]))
        costs = {"features": _seconds(partial(encoder.features, pixels)) / count}
        costs["samples"] = _seconds(draw) / len(block)
    return EncoderFacts(
        dimension=encoder.dimension,
        methods=[],
        default_method="",
        costs=costs,
        input_shape=encoder.input_shape,
        noise=noise,
        precision=encoder.precision,
        warnings=warnings or [],
    )


def _check_features(of_two_inputs: Callable[[], np.ndarray]) -> None:
    features = of_two_inputs()
    if not 0 < features.shape[1] <= MAX_DIMENSION:
        raise EncoderError(
            f"the network gives {features.shape[1]:,} features; the limit is {MAX_DIMENSION:,}"
        )
    if not np.isfinite(features).all():
        raise EncoderError("the features include NaN or infinity")
    if np.array_equal(*features):
        raise EncoderError("the features do not depend on the input")
    if not np.allclose(features, of_two_inputs(), atol=1e-4 * abs(features).max()):
        raise EncoderError("the network is random: one input gave two different answers")


def _seconds(work: Callable[[], object]) -> float:
    """Processor time, so that a busy machine does not raise an estimate."""
    work()  # the first block of a shape also compiles and records
    started = time.process_time()
    work()
    return max(time.process_time() - started, 1e-5)
