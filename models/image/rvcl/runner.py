"""A chunk of a verification job: finding each image's negatives. A bad input fails alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from models.image.encoder import ImageEncoder
from models.image.front import check_sides
from models.image.pretrain.images import CONTRASTIVE_VIEWS
from models.image.rvcl.answers import Question, Subject
from models.image.rvcl.attack import PixelGradients, within
from models.image.rvcl.claims import Claims, served, unit_pixels
from models.image.rvcl.search import Budget
from models.runners import ChunkRequest, ChunkResult
from reaas.bounds.backward import block_values
from reaas.data import RawInput, to_pixels
from reaas.errors import InputError

# Of an image's values times its pairs and classes. An attack holds, and may return, them all.
MAX_ATTACKED_VALUES, MAX_BOUNDED_VALUES = 2**22, 2**27
_FETCHED_AT_ONCE, _LONGEST_BLOCK = 16, 256
# How many unreadable inputs a draw passes over.
_SPARE_DRAWS = 100

# The authors' 200 steps of 0.001 within 16/255.
_NEGATIVE_STEPS, _STEP_SHARE = 200, 0.001 / (16 / 255)


def run_verifications(encoder: ImageEncoder, request: ChunkRequest) -> ChunkResult:
    job = _Job(encoder, request)
    for block in job.blocks():
        job.answer(block)
    return job.result


@dataclass
class _Image:
    position: int
    pixels: np.ndarray
    seed: int
    label: Any
    # Ids and features. An adversarial negative is made later, for a whole block at once.
    negatives: list[tuple[str, Tensor]]
    adversarial: np.ndarray | None = None


class _Job:
    def __init__(self, encoder: ImageEncoder, request: ChunkRequest) -> None:
        self.encoder, self.request, self.options = encoder, request, request.options
        self.result = ChunkResult.blank(len(request.inputs))
        self.budget = Budget(checkpoint=request.checkpoint, clock=request.clock)
        fields = ("verifier", "epsilon", "attack", "counterexamples")
        self.question = Question(*(self.options[name] for name in fields))
        self.is_adversarial = self.options["negatives"] == "adversarial"
        classifier = self.options["classifier"]
        self.classes = len(classifier["weights"]) - 1 if classifier else 0
        self._known: dict[int, tuple[str, Tensor | InputError]] = {}

    def blocks(self) -> Iterator[list[_Image]]:
        """Runs of images of one shape, each as long as an attack on the device has room for.

        A timed verifier takes one image at a time, since each has its own seconds.
        """
        room = 0 if self.question.is_timed else block_values(self.encoder.device)
        for shape, images in groupby(self._images(), lambda image: image.pixels.shape):
            widest, block, claims = max(math.prod(shape), *self.encoder.graph.sizes), [], 0
            for image in images:
                block.append(image)
                claims += self._claims(image.negatives)
                if 2 * claims * widest > room or len(block) == _LONGEST_BLOCK:
                    yield block
                    block, claims = [], 0
            if block:
                yield block

    def answer(self, block: list[_Image]) -> None:
        if self.is_adversarial and not (block := self._with_adversarial_negatives(block)):
            return
        subjects = [self._subject(image) for image in block]
        answers = self.question.answers(subjects, self.budget.within(self.options["seconds"]))
        for image, subject, values in zip(block, subjects, answers, strict=True):
            if self.classes:
                weights, biases = self._classifier
                values["prediction"] = int((weights @ subject.claims.features + biases).argmax())
            if image.adversarial is not None and any(values.get("counterexamples", ())):
                values["adversarial_negative"] = {"pixels": image.adversarial.tolist()}
            if note := _note(subject.claims, image.negatives):
                values["note"] = note
            height, width, _ = image.pixels.shape
            ids = [name for name, _ in image.negatives]
            values |= {"negative_ids": ids, "width": width, "height": height}
            self.result.values[image.position] = values

    def _images(self) -> Iterator[_Image]:
        request = self.request
        for position, (raw, index) in enumerate(zip(request.inputs, request.indices, strict=True)):
            request.checkpoint()
            try:
                yield self._image(position, self._pixels(raw), index)
            except InputError as error:
                self.result.errors[position] = str(error)

    def _image(self, position: int, pixels: np.ndarray, index: int) -> _Image:
        argument = self.request.arguments[position] if self.request.arguments else {}
        seed = int(np.random.SeedSequence([self.options["seed"], index]).generate_state(1)[0])
        if self.is_adversarial:
            self._check_size(pixels, 1, attacked=True)
            negatives = []
        elif argument.get("negatives"):
            negatives = self._given(range(*argument["negatives"]))
        else:
            negatives = self._drawn(index)
        self._check_size(pixels, self._claims(negatives), self.question.attacks)
        self._features(pixels)
        return _Image(position, unit_pixels(pixels), seed, argument.get("label"), negatives)

    def _claims(self, negatives: list[tuple[str, Tensor]]) -> int:
        return len(negatives) + self.is_adversarial + self.classes

    def _with_adversarial_negatives(self, block: list[_Image]) -> list[_Image]:
        pixels, seeds = np.stack([image.pixels for image in block]), [image.seed for image in block]
        reach = self.options["negative_epsilon"]
        moved = adversarial_negatives(self.encoder, pixels, reach, seeds, self.budget)
        for image, negative in zip(block, moved, strict=True):
            try:
                image.negatives = [("adversarial", self._features(negative))]
                image.adversarial = negative
            except InputError as error:
                self.result.errors[image.position] = str(error)
        return [image for image in block if image.negatives]

    def _subject(self, image: _Image) -> Subject:
        features = torch.stack([features for _, features in image.negatives])
        pairs, scores = Claims.of_pairs(self.encoder, image.pixels, features), None
        if self.classes:
            scores = Claims.of_classifier(
                self.encoder, image.pixels, *self._classifier, image.label
            )
        return Subject.of(pairs, scores, image.seed)

    @cached_property
    def _classifier(self) -> tuple[Tensor, Tensor]:
        weights, biases = (
            torch.tensor(self.options["classifier"][name], dtype=torch.float64)
            for name in ("weights", "biases")
        )
        return weights.to(self.encoder.device), biases.to(self.encoder.device)

    def _given(self, indices: range) -> list[tuple[str, Tensor]]:
        negatives = []
        for place, (name, features) in enumerate(self._stored(list(indices))):
            if isinstance(features, InputError):
                raise InputError(f"negative {place}: {features}")
            negatives.append((name, features))
        return negatives

    def _drawn(self, index: int) -> list[tuple[str, Tensor]]:
        wanted = self.options["negatives"]
        order = other_inputs(index, self.options["count"], self.options["seed"])
        order = islice(order, wanted + _SPARE_DRAWS)
        negatives: list[tuple[str, Tensor]] = []
        while drawn := list(islice(order, wanted - len(negatives))):
            for name, features in self._stored(drawn):
                if isinstance(features, Tensor):
                    negatives.append((name, features))
        if not negatives:
            raise InputError("no other input could be read, so there is no negative")
        return negatives

    def _stored(self, indices: list[int]) -> list[tuple[str, Tensor | InputError]]:
        """The id of each of these inputs, and its features or why it has none."""
        assert self.request.fetch is not None
        missing = [index for index in indices if index not in self._known]
        for start in range(0, len(missing), _FETCHED_AT_ONCE):
            block = missing[start : start + _FETCHED_AT_ONCE]
            for index, (name, raw) in zip(block, self.request.fetch(block), strict=True):
                self.request.checkpoint()
                try:
                    self._known[index] = name, self._features(self._pixels(raw))
                except InputError as error:
                    self._known[index] = name, error
        return [self._known[index] for index in indices]

    def _pixels(self, raw: RawInput) -> np.ndarray:
        pixels = to_pixels(raw, self.request.limits.max_pixels)
        check_sides(pixels.shape)
        return pixels

    def _features(self, pixels: np.ndarray) -> Tensor:
        features = served(self.encoder.exact_features(pixels[None])[0])
        if not features.norm().isfinite():
            raise InputError("the features of this image overflow")
        return features

    @staticmethod
    def _check_size(pixels: np.ndarray, claims: int, attacked: bool) -> None:
        limit = MAX_ATTACKED_VALUES if attacked else MAX_BOUNDED_VALUES
        if pixels.size * claims > limit:
            raise InputError(
                f"{pixels.size:,} values times {claims} negatives and classes pass the limit of "
                f"{limit:,}: send a smaller image, or use fewer negatives"
            )


def _note(claims: Claims, negatives: list[tuple[str, Tensor]]) -> str:
    """Why some pairs cannot hold at any epsilon."""
    if not claims.features.any():
        return "the image's features are all 0, so no pair holds"
    return "; ".join(
        f"the features of negative {name} "
        + ("point the same way as the image's" if features.any() else "are all 0")
        + ", so its pair cannot hold"
        for (name, features), row in zip(negatives, claims.rows[: len(negatives)], strict=True)
        if not row.any()
    )


def other_inputs(index: int, count: int, seed: int) -> Iterator[int]:
    """The job's other inputs, in an order that depends on nothing but these three numbers."""
    generator, seen = np.random.default_rng([seed, index]), {index}
    while len(seen) < count:
        if (drawn := int(generator.integers(count))) not in seen:
            seen.add(drawn)
            yield drawn


def adversarial_negatives(
    encoder: ImageEncoder, pixels: np.ndarray, epsilon: float, seeds: Sequence[int], budget: Budget
) -> np.ndarray:
    """Each NHWC image itself, moved within epsilon to get far from a random view's features."""
    images = torch.tensor(pixels, dtype=torch.float32).permute(0, 3, 1, 2)
    views = []
    with torch.random.fork_rng(devices=[]):
        for image, seed in zip(images, seeds, strict=True):
            torch.default_generator.manual_seed(seed)
            views.append(CONTRASTIVE_VIEWS(image[None]))
    gradients = PixelGradients(encoder, tuple(images.shape[1:]), budget)
    targets = gradients.features(torch.cat(views).to(encoder.device))
    moved = images = images.to(encoder.device)
    for _ in range(_NEGATIVE_STEPS):
        _, slopes = gradients.of(lambda features: (features - targets).square().sum(dim=1), moved)
        moved = within(moved + _STEP_SHARE * epsilon * slopes.sign(), images, epsilon)
    return (pixels + (moved - images).permute(0, 2, 3, 1).cpu().numpy()).clip(0, 1)
