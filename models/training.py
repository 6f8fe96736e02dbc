"""The training loop that recipes share: epochs, the rate's schedule, checkpoints and resuming."""

import json
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from models.encoder import tensors_under
from reaas.certification.fitting import rate_share
from reaas.data import Dataset
from reaas.errors import ReaasError

_EAGER_STEPS = 3


@dataclass(frozen=True)
class Schedule:
    epochs: int
    rate: float
    batch: int
    seed: int = 0


@dataclass(frozen=True)
class Run:
    """Where a training runs. Nothing here is part of the recipe."""

    device: str = "cpu"
    checkpoint: Path | None = None
    checkpoint_seconds: float = 30
    # Called with the steps done, the steps in all, and the last epoch's mean loss.
    progress: Callable[[int, int, float | None], None] | None = None
    # What a checkpoint must share with this run, beside the settings, to be resumed.
    identity: dict[str, Any] = field(default_factory=dict)


class Recipe(NamedTuple):
    modality: str
    settings: type
    # A function of (data, settings, run). Its encoder's provenance holds what it measured.
    make: Callable[[Dataset, Any, Run], Any]


class Trainer(nn.Module, ABC):
    """A recipe's networks and loss. All that changes in training is a parameter or a buffer."""

    @abstractmethod
    def loss(self, positions: Tensor) -> Tensor:
        """The mean loss of these training inputs. On a GPU it is recorded once and replayed, so
        it must not read a tensor's value or copy one from the CPU."""

    @abstractmethod
    def optimizers(self, rate: Tensor) -> list[torch.optim.Optimizer]:
        """Optimisers whose `lr` is a tensor, which the loop changes in place."""


def train(trainer: Trainer, count: int, settings: Schedule, run: Run) -> float:
    """Train on `count` inputs, from the checkpoint if there is one. Returns the last mean loss."""
    trainer.to(run.device)
    optimizers = trainer.optimizers(torch.tensor(settings.rate, device=run.device))
    checkpoint = TrainingCheckpoint(run, asdict(settings), trainer, optimizers)
    restored = checkpoint.restore()
    first_epoch, mean_loss = restored.get("epochs", 0), restored.get("loss")
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    peaks = [float(group["lr"]) for group in groups]
    positions = torch.zeros(min(settings.batch, count), dtype=torch.long, device=run.device)
    total_loss = torch.zeros((), device=run.device)

    def step() -> None:
        trainer.zero_grad()
        loss = trainer.loss(positions)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
        total_loss.add_(loss.detach())

    advance = _Replayed(step, positions.device) if positions.is_cuda else step
    batches = count // len(positions)
    steps = batches * settings.epochs
    for epoch in range(first_epoch, settings.epochs):
        # Seeded by epoch, so that a resumed run draws what an unbroken one would have.
        torch.manual_seed(settings.seed * 1_000_003 + epoch + 1)
        order = torch.randperm(count, device=run.device).split(len(positions))
        total_loss.zero_()
        for done, batch in enumerate(order[:batches], start=epoch * batches + 1):
            for group, peak in zip(groups, peaks, strict=True):
                group["lr"].fill_(peak * rate_share((done - 0.5) / steps))
            positions.copy_(batch)
            advance()
            if run.progress:
                run.progress(done, steps, mean_loss)
        mean_loss = float(total_loss) / batches
        if not math.isfinite(mean_loss):
            raise ReaasError(f"training diverged in epoch {epoch + 1}; try a lower --rate")
        checkpoint.save_if_due(epochs=epoch + 1, loss=mean_loss)
    assert mean_loss is not None
    return mean_loss


class _Replayed:
    """Runs a step as a CUDA graph: these networks are small, so launches would cost the most."""

    def __init__(self, step: Callable[[], None], device: torch.device) -> None:
        self._step, self._device, self._calls = step, device, 0
        with torch.cuda.device(device):  # streams and graphs belong to the current device
            self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self) -> None:
        with torch.cuda.device(self._device):
            self._advance()

    def _advance(self) -> None:
        self._calls += 1
        if self._calls <= _EAGER_STEPS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._step()
            torch.cuda.current_stream().wait_stream(self._stream)
            return
        if self._calls == _EAGER_STEPS + 1:
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._step()
        self._graph.replay()


class TrainingCheckpoint:
    """The state of a trainer and its optimisers, and how far they have come, as safetensors."""

    def __init__(
        self,
        run: Run,
        settings: dict[str, Any],
        trainer: nn.Module,
        optimizers: list[torch.optim.Optimizer],
    ) -> None:
        self._run, self._trainer, self._optimizers = run, trainer, optimizers
        self._identity = json.loads(json.dumps(run.identity | settings))
        self._saved_at = time.monotonic()

    def save_if_due(self, **reached: float) -> None:
        path = self._run.checkpoint
        if path is None or time.monotonic() - self._saved_at < self._run.checkpoint_seconds:
            return
        tensors = {f"trainer/{name}": value for name, value in self._trainer.state_dict().items()}
        for number, optimizer in enumerate(self._optimizers):
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= {f"{number}/{index}/{name}": value for name, value in state.items()}
        facts = json.dumps({"identity": self._identity, **reached})
        partial = path.with_name(f"{path.name}.partial")
        copies = {name: value.cpu().contiguous().clone() for name, value in tensors.items()}
        save_file(copies, partial, {"reaas": facts})
        partial.replace(path)
        self._saved_at = time.monotonic()

    def restore(self) -> dict[str, Any]:
        """Load the checkpoint, if any. Returns how far it had come."""
        path = self._run.checkpoint
        if path is None or not path.exists():
            return {}
        try:
            with safe_open(path, "pt") as file:
                facts = json.loads(file.metadata()["reaas"])
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (SafetensorError, KeyError, TypeError) as error:
            raise ReaasError(f"{path} is not a checkpoint; delete it to start again") from error
        for name, value in self._identity.items():
            if (saved := facts["identity"].get(name)) != value:
                raise ReaasError(
                    f"{path} is from a run with {name} {saved}, not {value}; "
                    "delete it to start again"
                )
        self._trainer.load_state_dict(tensors_under("trainer/", tensors))
        for number, optimizer in enumerate(self._optimizers):
            whole = optimizer.state_dict()
            indices = (index for group in whole["param_groups"] for index in group["params"])
            states = {index: tensors_under(f"{number}/{index}/", tensors) for index in indices}
            optimizer.load_state_dict(whole | {"state": states})
        return facts
