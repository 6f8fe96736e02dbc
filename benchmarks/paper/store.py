"""The evaluation's data, encoders and finished pieces. Each piece is computed once."""

import json
import sys
import time
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path

import torch

from benchmarks.datasets import data_file
from benchmarks.paper.settings import TINY_IMAGENET, Bundled, Setting, Source
from models.bundled import bundled_encoders
from models.files import encoder_bytes, encoder_digest, load_encoder
from models.image.examination import examine_graph
from models.recipes import pretrain
from models.training import Run
from reaas.certification.methods.seaas.stacks import Stacks
from reaas.data import open_dataset
from reaas.data.preparing import resized
from reaas.sdk.journal import fingerprint


@dataclass
class Store:
    setting: Setting
    data_folder: Path | None
    out: Path
    device: torch.device
    _held: dict = field(default_factory=dict)

    def path(self, name, *depends_on):
        (self.out / "pieces").mkdir(parents=True, exist_ok=True)
        return self.out / "pieces" / f"{name}-{fingerprint(repr(depends_on))[:12]}"

    def kept(self, path, write):
        """`path`, written first if need be: whole, or not at all."""
        if not path.exists():
            write(draft := path.with_suffix(".draft"))
            draft.replace(path)
        return path

    def held(self, key, make):
        if key not in self._held:
            self._held[key] = make()
        return self._held[key]

    def dataset(self, name):
        return self.held(name, lambda: open_dataset(data_file(name, self.data_folder)))

    def training(self, data, side=None):
        def read():
            sample = self.dataset(f"{data}-train").sample(self.setting.train)
            return Stacks.of(resized(sample, side))

        return self.held(("training", data, side), read)

    def test(self, data, count, side=None):
        return Stacks.of(resized(self.dataset(f"{data}-test").first(count), side))

    def encoder(self, source):
        """As the service would serve it, with the constant that registration proves."""
        return self.held(source, lambda: load_encoder(self._encoder_file(source), self.device))

    def identity(self, value):
        """An encoder is known by its weights, so that new ones are measured afresh."""
        if not isinstance(value, Source):
            return value
        return self.held(("digest", value), lambda: encoder_digest(self.encoder(value)))

    def _encoder_file(self, source):
        def register(encoder, path):
            path.write_bytes(encoder_bytes(examine_graph(encoder)[0]))

        if isinstance(source, Bundled):
            encoder = load_encoder(dict(bundled_encoders())[source.name])
            path = self.path(source.name, encoder_digest(encoder))
            return self.kept(path, lambda draft: register(encoder, draft))
        setting, attacked = self.setting, source.recipe in ("rocl", "adversarial")
        count = setting.attacked_images if attacked else setting.pretraining_images
        options = {"epochs": setting.epochs, "batch": setting.batch, "spectral": source.spectral}
        path = self.path(source.recipe, source, options, count)
        checkpoint = path.with_suffix(".checkpoint")

        def train(draft):
            print(f"Pre-training {source}", file=sys.stderr, flush=True)
            is_ours = source.data == TINY_IMAGENET
            data = self.dataset(source.data) if is_ours else open_dataset(source.data)
            run = Run(str(self.device), checkpoint)
            register(pretrain(source.recipe, data.sample(count), run, **options), draft)
            checkpoint.unlink(missing_ok=True)

        return self.kept(path, train)


def piece(*settings):
    """Keep what a function of (store, ...) returns, under its arguments and these settings."""

    def decorate(compute):
        @wraps(compute)
        def cached(store, *arguments):
            def write(draft):
                started = time.process_time()
                draft.write_text(json.dumps(compute(store, *arguments)))
                seconds = time.process_time() - started
                print(f"{compute.__name__}{arguments}: {seconds:.0f} s of CPU", file=sys.stderr)

            values = [getattr(store.setting, name) for name in settings]
            path = store.path(compute.__name__, [*map(store.identity, arguments)], values)
            return json.loads(store.kept(path, write).read_text())

        return cached

    return decorate
