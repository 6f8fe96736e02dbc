"""The backend for text models of `transformers`, as sentence-transformers would run them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor, nn

from models.encoder import EncoderError, prefixed, tensors_under
from models.precision import TOKENS_A_STEP, Kernels
from models.pretrained.modules import Dense, Modules
from models.pretrained.pooling import check_pooling, pool
from models.pretrained.published import Published, read_json
from reaas.errors import InputError
from reaas.words.lexicon import check_length
from reaas.words.tokeniser import find_words

MAX_TOKENS = 2048
_BLOCK_TOKENS = {"cpu": 1024, "cuda": 2**15}
# As sentence-transformers names them, in the order in which it joins them.
_POOLINGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "last",
}
_SETTINGS = ("pooling", "normalised", "max_tokens", "prompt", "lower_case")
_SKIPS_PROMPT = "pooling_skips_prompt"  # in a provenance


@dataclass(frozen=True, eq=False)
class SentenceEncoder:
    """Works in float32. A text's features vary with its batch by rounding alone."""

    modality: ClassVar[str] = "text"
    backend: ClassVar[str] = "sentences"

    published: Published
    tokeniser: bytes  # as the `tokenizers` library saves it
    pooling: str
    normalised: bool
    max_tokens: int  # as the model states it; see `token_limit`
    prompt: str = ""
    lower_case: bool = False
    dense: Sequence[Dense] = ()
    terms: str = ""
    provenance: dict[str, Any] = field(default_factory=dict)
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def __post_init__(self) -> None:
        check_pooling(self.pooling)
        if self.prompt and self.provenance.get(_SKIPS_PROMPT):
            raise EncoderError("a pooling that leaves out the prompt is not supported")

    @cached_property
    def dimension(self) -> int:
        return self._block_features([self.read("a")[0]]).shape[1]

    @cached_property
    def network(self) -> nn.Module:
        return self.published.network(self.device)

    @cached_property
    def token_limit(self) -> int:
        """RoBERTa and its kin count positions from after the padding's, so fewer tokens fit."""
        table = getattr(getattr(self.network, "embeddings", None), "position_embeddings", None)
        if table is None or getattr(table, "padding_idx", None) is None:
            return self.max_tokens
        return min(self.max_tokens, len(table.weight) - table.padding_idx - 1)

    def prompt_tokens(self) -> int:
        """How many of `token_limit` the prompt takes. It must leave room for a text."""
        if not self.prompt:
            return 0
        tokens, read = self.read("a")
        if read["cut_short"]:
            raise EncoderError(f"the prompt fills the {self.token_limit:,} tokens that are read")
        return len(tokens) - len(self._tokeniser.encode("a"))

    def read(self, text: str, limit: int | None = None) -> tuple[list[int], dict[str, Any]]:
        """The text's tokens. A text of more than `limit` words is refused."""
        check_length(text, limit)
        text = self.prompt + text.strip()
        text = text.lower() if self.lower_case else text
        try:
            tokens = self._tokeniser.encode(text)
        except (TypeError, UnicodeError):
            raise InputError("the text is not valid Unicode") from None
        if not tokens.ids:
            raise InputError("the text is empty")
        end = max(stop for _, stop in tokens.offsets) if tokens.overflowing else len(text)
        words = sum(1 for _ in find_words(text[len(self.prompt) : end]))
        return tokens.ids, {"words": words, "cut_short": bool(tokens.overflowing)}

    def encode(self, texts: Sequence[Sequence[int]]) -> np.ndarray:
        features = np.empty((len(texts), self.dimension), np.float32)
        for block in self.blocks(texts):
            features[block] = self._block_features([texts[i] for i in block])
        return features

    def features(self, texts: Sequence[str]) -> np.ndarray:
        return self.encode([self.read(text)[0] for text in texts])

    def blocks(self, texts: Sequence[Sequence[int]]) -> Iterator[list[int]]:
        """Positions of texts of about one length, so that little of the work is padding."""
        order = sorted(range(len(texts)), key=lambda i: -len(texts[i]))
        budget, start = _BLOCK_TOKENS.get(self.device.type, 0), 0
        while start < len(order):
            longest = len(texts[order[start]])
            count = max(1, budget // longest)
            count -= count % TOKENS_A_STEP if count > 4 * TOKENS_A_STEP else 0  # so none is padded
            block = order[start : start + count]
            block = [i for i in block if len(texts[i]) > 0.85 * longest]
            yield block
            start += len(block)

    @torch.inference_mode()
    def _block_features(self, texts: Sequence[Sequence[int]]) -> np.ndarray:
        lengths = torch.tensor([len(text) for text in texts], device=self.device)
        longest, padding = max(map(len, texts)), self.published.config.get("pad_token_id") or 0
        ids = lengths.new_tensor([[*text, *[padding] * (longest - len(text))] for text in texts])
        mask = (torch.arange(longest, device=self.device) < lengths[:, None]).long()
        network = self.network
        with self._kernels:
            tokens = network(input_ids=ids, attention_mask=mask).last_hidden_state
        features = pool(self.pooling, tokens, mask.float())
        for layer in self.dense:
            features = layer(features)
        return (F.normalize(features) if self.normalised else features).cpu().numpy()

    @cached_property
    def _kernels(self) -> Kernels:
        return Kernels(self.device, for_texts=True)

    @cached_property
    def _tokeniser(self) -> Tokenizer:
        try:
            tokeniser = Tokenizer.from_buffer(self.tokeniser)
        except Exception as error:  # the library raises nothing narrower
            raise EncoderError(f"the tokeniser is damaged: {error}") from error
        tokeniser.no_padding()
        tokeniser.enable_truncation(self.token_limit)
        return tokeniser

    def to_file(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors = prefixed("network/", self.published.weights)
        tensors["tokeniser"] = torch.frombuffer(bytearray(self.tokeniser), dtype=torch.uint8)
        header = {name: getattr(self, name) for name in ("backend", *_SETTINGS)}
        for index, layer in enumerate(self.dense):
            tensors |= prefixed(f"dense/{index}/", layer.weights)
        if self.dense:  # so that an encoder without any keeps its digest
            header["dense"] = [layer.activation for layer in self.dense]
        return tensors, header | {"config": self.published.config}

    @classmethod
    def from_file(
        cls, tensors: dict[str, Tensor], header: dict[str, Any], device: torch.device
    ) -> "SentenceEncoder":
        return cls(
            Published(header["config"], tensors_under("network/", tensors)),
            tensors["tokeniser"].numpy().tobytes(),
            **{name: header[name] for name in (*_SETTINGS, "terms", "provenance")},
            dense=[
                Dense(activation, tensors_under(f"dense/{index}/", tensors))
                for index, activation in enumerate(header.get("dense", ()))
            ],
            device=device,
        )

    @classmethod
    def from_modules(cls, modules: Modules, published: Published) -> "SentenceEncoder":
        """A model without the files of sentence-transformers gets the mean of its tokens."""
        # Early releases named this file after the network, as sentence_roberta_config.json.
        named = sorted(modules.network.glob("sentence_*_config.json"))
        settings = read_json(named[0]) if named else {}
        prompts = read_json(modules.root / "config_sentence_transformers.json", {})
        pooling = read_json(modules.pooling / "config.json") if modules.pooling else {}
        tokeniser, longest = _tokeniser_of(modules.network)
        positions = published.config.get("max_position_embeddings") or MAX_TOKENS
        return cls(
            published,
            tokeniser,
            _pooling_of(pooling),
            normalised=modules.normalised,
            max_tokens=min(settings.get("max_seq_length") or longest, positions, MAX_TOKENS),
            prompt=prompts.get("prompts", {}).get(prompts.get("default_prompt_name"), ""),
            lower_case=bool(settings.get("do_lower_case")),
            dense=modules.dense,
            provenance={} if pooling.get("include_prompt", True) else {_SKIPS_PROMPT: True},
        )


def _pooling_of(config: dict[str, Any]) -> str:
    """Older releases of sentence-transformers save a flag for each mode, and newer ones names."""
    flagged = [ours for name, ours in _POOLINGS.items() if config.get(f"pooling_mode_{name}")]
    modes = config.get("pooling_mode") or flagged or "mean"
    names = [modes] if isinstance(modes, str) else modes
    return "+".join(_POOLINGS.get(name, name) for name in names)


def _tokeniser_of(folder: Path) -> tuple[bytes, int]:
    from transformers import AutoTokenizer

    try:
        tokeniser = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        content = tokeniser.backend_tokenizer.to_str().encode()
    except Exception as error:  # the library raises many types
        raise EncoderError(f"the model's tokeniser cannot be read: {str(error)[:200]}") from error
    # Without its files the library makes up one that knows no words.
    if len(tokeniser) <= len(tokeniser.all_special_tokens) + 1:
        raise EncoderError("the model has no tokenizer.json")
    return content, tokeniser.model_max_length
