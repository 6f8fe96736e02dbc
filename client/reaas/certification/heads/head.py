"""A trained head, its certificates in feature space, and its file."""

import hashlib
import json
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from reaas.bounds import Graph
from reaas.bounds.rounding import Rounding
from reaas.bounds.storage import build_graph, describe_graph
from reaas.certification.heads.certifiers import CrownCertifier, MarginCertifier
from reaas.certification.heads.smoothing import ABSTAIN, ProvenSmoothed, Smoothed, check_sampling
from reaas.errors import DataError, ReaasError
from reaas.progress import Tick
from reaas.sdk.results import from_encoder, origin_of

FORMAT_VERSION = 1
_BLOCK = 256
_MOST_PAIRS = 2**22  # CROWN holds a number for each input of a block and each pair of classes
_DETERMINISTIC_CERTIFIERS: dict[str, type[MarginCertifier | CrownCertifier]] = {
    "margin": MarginCertifier,
    "crown": CrownCertifier,
}
_FEATURE_CERTIFIERS = (*_DETERMINISTIC_CERTIFIERS, "smoothing")


@dataclass(frozen=True)
class Certificates:
    """A prediction stands while the features move by less than its radius, in L2.

    None is an abstention, with radius 0. `failure_probability` is for each input.
    """

    predictions: list[str | None]
    feature_radii: np.ndarray
    failure_probability: float


@dataclass(frozen=True, eq=False)
class WordOffsets:
    """What a head adds to the logits of the words that it met in training."""

    words: list[str]
    logits: Tensor  # words x classes


@dataclass(frozen=True, eq=False)
class Head:
    """`graph` maps features, as the service sends them, to one logit a class, in float64."""

    kind: str
    certifier: str
    classes: list[str]
    graph: Graph
    settings: dict[str, Any] = field(default_factory=dict)
    # `count`, `accuracy` and `mean_feature_radius` of the best trial on held-out training data.
    validation: dict[str, float] = field(default_factory=dict)
    encoder_digest: str | None = None
    word_offsets: WordOffsets | None = None  # only for word votes

    def predict(
        self, features: ArrayLike, *, samples: int = 1000, alpha: float = 0.001
    ) -> list[str | None]:
        """Each row's class. A smoothing head abstains, with None, where its vote is too close.

        It gives another class than the certified classifier's with probability at most `alpha`.
        """
        rows = self._rows(features)
        if self.certifier == "smoothing":
            check_sampling(samples, alpha)
            return self._named(self._smoothed(None).predict(rows, samples, alpha))
        logits = torch.cat([self.graph.forward(it) for it in rows.split(_BLOCK)])
        return self._named(logits.argmax(dim=1))

    def certify(
        self,
        features: ArrayLike,
        *,
        samples: int = 100_000,
        alpha: float = 0.001,
        seed: int | None = None,
        progress: Tick | None = None,
    ) -> Certificates:
        """`samples`, `alpha` and `seed` are for smoothing.

        Leave `seed` alone where an attacker could learn it: the noise must be unknown to whoever
        chose the inputs.
        """
        rows = self._rows(features)
        certifier = self._certifier(samples, alpha, seed)
        predictions: list[str | None] = []
        radii = np.zeros(len(rows))
        pairs = len(self.classes) ** 2 if self.certifier == "crown" else 1
        block = max(1, min(_BLOCK, _MOST_PAIRS // pairs))
        for start in range(0, len(rows), block):
            winners, found = certifier(rows[start : start + block])
            radii[start : start + block] = found.nan_to_num(nan=0, posinf=0).numpy()
            predictions += self._named(winners)
            if progress:
                progress(len(predictions), len(rows))
        radii = from_encoder(radii, self.encoder_digest or origin_of(features))
        return Certificates(predictions, radii, alpha if self.certifier == "smoothing" else 0.0)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of all that decides the head's answers."""
        description, tensors = self._stored()
        facts = [self.certifier, self.classes, self.settings.get("sigma"), description]
        facts += [self.settings["tokeniser"]] if "tokeniser" in self.settings else []
        digest = hashlib.sha256(json.dumps(facts).encode())
        for name in sorted(tensors):
            digest.update(tensors[name].numpy().data)
        return digest.hexdigest()

    @cached_property
    def rounding(self) -> Rounding:
        return Rounding.of(self.graph, self.graph.lipschitz_constants())

    def save(self, path: str | Path, encoder_digest: str | None = None) -> None:
        self._check_encoder(encoder_digest)
        description, tensors = self._stored()
        header = {it.name: getattr(self, it.name) for it in fields(self)} | {
            "graph": description,
            "encoder_digest": encoder_digest or self.encoder_digest,
            "format_version": FORMAT_VERSION,
        }
        del header["word_offsets"]
        save_file(tensors, path, {"reaas_head": json.dumps(header)})

    def _stored(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        description, tensors = describe_graph(self.graph)
        if self.word_offsets is not None:
            words = np.frombuffer("\n".join(self.word_offsets.words).encode(), np.uint8)
            tensors |= {"words": torch.tensor(words), "word_offsets": self.word_offsets.logits}
        return description, tensors

    def _named(self, winners: Tensor) -> list[str | None]:
        return [None if it == ABSTAIN else self.classes[it] for it in winners.tolist()]

    def _check_encoder(self, digest: str | None) -> None:
        if digest and self.encoder_digest and digest != self.encoder_digest:
            raise ReaasError(
                f"the head was trained on encoder {self.encoder_digest}, not {digest}; "
                "ask for features with encoder=head.encoder_digest"
            )

    def _rows(self, features: ArrayLike) -> Tensor:
        if self.certifier not in _FEATURE_CERTIFIERS:
            raise ReaasError(f"a {self.certifier} head does not answer from an input's features")
        self._check_encoder(origin_of(features))
        rows = checked_features(features)
        if rows.shape[1:] != self.graph.input_shape:
            raise DataError(
                f"the head takes {self.graph.input_shape[0]} features an input, not {rows.shape[1]}"
            )
        return torch.tensor(rows, dtype=torch.float64)

    def _certifier(
        self, samples: int, alpha: float, seed: int | None
    ) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        if self.certifier == "smoothing":
            check_sampling(samples, alpha)
            smoothed = self._smoothed(seed)
            if key := self.settings.get("noise_key"):  # only a host sets it
                return partial(smoothed.certify_keyed, key=key, samples=samples, alpha=alpha)
            return partial(smoothed.certify, samples=samples, alpha=alpha)
        return self._deterministic_certifier

    @cached_property
    def _deterministic_certifier(self) -> MarginCertifier | CrownCertifier:
        """Proving the layers' norms takes far longer than certifying an input."""
        return _DETERMINISTIC_CERTIFIERS[self.certifier](self.graph)

    def _smoothed(self, seed: int | None) -> Smoothed:
        sigma, random = self.settings["sigma"], np.random.default_rng(seed)
        if self.settings.get("proven_votes"):
            return ProvenSmoothed(self.graph, sigma, random, self.rounding)
        return Smoothed(self.graph, sigma, random)


def checked_features(features: ArrayLike) -> np.ndarray:
    rows = np.ascontiguousarray(features)
    if rows.ndim != 2 or rows.dtype.kind not in "fiu":
        raise DataError(f"features are numbers, one row an input, not {rows.dtype} {rows.shape}")
    if len(bad := np.flatnonzero(~np.isfinite(rows).all(axis=1))):
        raise DataError(f"the features of input {bad[0]} are not finite")
    return rows


def _word_offsets(tensors: dict[str, Tensor], classes: int) -> WordOffsets:
    """Takes its two tensors out, and leaves the graph's."""
    words = tensors.pop("words").numpy().tobytes().decode().split()
    logits = tensors.pop("word_offsets").float()
    if logits.shape != (len(words), classes) or not logits.isfinite().all():
        raise ValueError("its words do not match their offsets")
    order = sorted(range(len(words)), key=words.__getitem__)  # older files follow their texts
    return WordOffsets(sorted(words), logits[order])


def load_head(path: str | Path, *, certifiers: Collection[str] = _FEATURE_CERTIFIERS) -> Head:
    """Only a head for one of `certifiers` is read: by default, those that give feature radii."""
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["reaas_head"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if (version := header.pop("format_version")) != FORMAT_VERSION:
            raise ReaasError(
                f"{path} has format version {version}, and this release reads {FORMAT_VERSION}"
            )
        if "words" in tensors:
            header["word_offsets"] = _word_offsets(tensors, len(header["classes"]))
        head = Head(**header | {"graph": build_graph(header["graph"], tensors)})
        if head.graph.shapes[-1] != (len(head.classes),):
            raise ValueError("its classes do not match its weights")
        if head.certifier not in certifiers:
            raise ValueError(
                f"there is no certifier {head.certifier!r} among {', '.join(certifiers)}"
            )
    except (SafetensorError, LookupError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise ReaasError(f"{path} is not a saved head: {error}") from error
    return head
