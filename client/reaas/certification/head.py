"""A trained head and its file. What its tensors mean is up to its method."""

import hashlib
import json
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from reaas.bounds import Graph
from reaas.bounds.rounding import Rounding
from reaas.bounds.storage import build_graph, describe_graph
from reaas.certification.head_format import FORMAT_VERSION, HEADER_KEY, PLAIN_PREFIX, header_text
from reaas.certification.plain import PlainHead
from reaas.errors import ReaasError
from reaas.sdk.journal import Journal, fingerprint

# How far an input's features may move with its batch, as a share of their length. Float32 rounding
# moves them by less: `python -m benchmarks.text_edits variation`.
FEATURE_VARIATION = 1e-5


@dataclass(frozen=True, eq=False)
class Head:
    """`graph` maps features, as the service sends them, to logits, in float64."""

    kind: str
    certifier: str
    classes: list[str]
    graph: Graph
    settings: dict[str, Any] = field(default_factory=dict)
    # `count`, `accuracy` and `mean_feature_radius` of the best trial on held-out training data.
    validation: dict[str, float] = field(default_factory=dict)
    encoder_digest: str | None = None
    tensors: dict[str, Tensor] = field(default_factory=dict)  # the method's own, beside the graph
    plain: PlainHead | None = None

    @classmethod
    def of(cls, head: "Head", **more: Any) -> Self:
        """The same head, as a method's own subclass."""
        return cls(**{part.name: getattr(head, part.name) for part in fields(Head)}, **more)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of its weights, and of the settings that a journal must tell apart."""
        description, tensors = describe_graph(self.graph)
        facts = [self.certifier, self.classes, self.settings.get("sigma"), description]
        facts += [self.settings["tokeniser"]] if "tokeniser" in self.settings else []
        digest = hashlib.sha256(json.dumps(facts).encode())
        for _, tensor in sorted((tensors | self.tensors).items()):
            digest.update(tensor.numpy().data)
        return digest.hexdigest()

    @cached_property
    def constants(self) -> list[float]:
        """Proving the layers' norms takes far longer than certifying an input."""
        return self.graph.lipschitz_constants()

    @cached_property
    def rounding(self) -> Rounding:
        return Rounding.of(self.graph, self.constants)

    def save(self, path: str | Path, encoder_digest: str | None = None) -> None:
        self.check_encoder(encoder_digest)
        description, tensors = describe_graph(self.graph)
        header = {part.name: getattr(self, part.name) for part in fields(Head)} | {
            "graph": description,
            "encoder_digest": encoder_digest or self.encoder_digest,
            "format_version": FORMAT_VERSION,
        }
        del header["tensors"], header["plain"]
        for name, values in vars(self.plain).items() if self.plain else ():
            tensors[PLAIN_PREFIX + name] = torch.tensor(values)
        safetensors.torch.save_file(tensors | self.tensors, path, {HEADER_KEY: json.dumps(header)})

    def check_encoder(self, digest: str | None) -> None:
        if digest and self.encoder_digest and digest != self.encoder_digest:
            raise ReaasError(
                f"the head was trained on encoder {self.encoder_digest}, not {digest}; "
                "ask for features with encoder=head.encoder_digest"
            )

    def check_outputs(self, voters: int = 1) -> None:
        if self.graph.shapes[-1] != (voters * len(self.classes),):
            raise ReaasError("the saved head is damaged: its classes do not match its weights")


def parse_head(content: bytes) -> Head:
    tensors = safetensors.torch.load(content)
    header = json.loads(header_text(content))
    if (version := header.pop("format_version")) != FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version}, and this release reads {FORMAT_VERSION}"
        )
    own = {name: tensors.pop(name) for name in list(tensors) if not name[:1].isdigit()}
    graph, plain = build_graph(header["graph"], tensors), None
    if PLAIN_PREFIX + "weight" in own:
        plain = PlainHead(
            *(own.pop(PLAIN_PREFIX + part.name).numpy() for part in fields(PlainHead))
        )
        if not plain.fits(len(header["classes"]), graph.input_shape[0]):
            raise ValueError("its plain head has the wrong shape")
    return Head(**header | {"graph": graph}, tensors=own, plain=plain)


def read_head(path: str | Path, certifiers: Collection[str]) -> Head:
    """Only a head for one of `certifiers` is read."""
    try:
        head = parse_head(Path(path).read_bytes())
        if head.certifier not in certifiers:
            known = ", ".join(certifiers)
            raise ValueError(f"there is no certifier {head.certifier!r} among {known}")
    except (SafetensorError, LookupError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise ReaasError(f"{path} is not a saved head: {error}") from error
    return head


def kept_head(journal: Journal, fit: Callable[[], Head], *made_from: object) -> Head:
    """Fitted once in a run. Another head would vote otherwise, and ask for other purchases."""
    name = f"head-{fingerprint(*made_from)}"
    if path := journal.kept(name):
        return parse_head(path.read_bytes())
    head = fit()
    journal.keep(name, head.save)
    return head
