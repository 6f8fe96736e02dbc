"""Adaptation, within a budget of minutes: first the denoiser on pixels, then all on features."""

import math
import time
from dataclasses import asdict, dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from models.image.pretrain.images import Images
from models.precision import has_bfloat16
from models.pretrained.adaptation.student import Student
from models.pretrained.adaptation.views import Views
from models.pretrained.adapter import Adapter
from models.pretrained.vision import VisionEncoder
from models.training import Run, TrainingCheckpoint
from reaas.certification.fitting import rate_share
from reaas.errors import ReaasError

_PIXEL_STAGE = 0.07  # of the time
_PIXEL_SIDE = 48  # of the crops in that stage
_PIXEL_WEIGHT = 10  # in the second stage, beside two cosine losses
_DENOISER_SLOWING = 0.1  # of its rate, in the second stage
_BATCHES = {"cpu": 16, "cuda": 128}
_LOW_NOISE_BIAS = 1.5  # Most radii that are asked for need the lower sigmas.


@dataclass(frozen=True)
class Adaptation:
    noise: tuple[float, float] = (0.2, 0.8)
    seed: int = 0


def train_adapter(
    encoder: VisionEncoder, images: Images, settings: Adaptation, minutes: float, run: Run
) -> tuple[Adapter, int]:
    """The adapter, and how many images it saw. A resumed run counts the minutes already spent.

    An adapter that the encoder already has is where training starts.
    """
    torch.manual_seed(settings.seed)
    if encoder.device.type == "cpu" and has_bfloat16(encoder.device):
        # There the backward pass of fused attention takes a sixth of each step.
        encoder.network.set_attn_implementation("eager")  # type: ignore[operator]
    student = Student(encoder.network, encoder.input_shape[0]).to(encoder.device)
    if encoder.adapter:
        student.start_from(encoder.adapter)
    pixel_stage = 0 if encoder.adapter else _PIXEL_STAGE
    optimizers, views = student.optimizers(), Views(images, encoder.input_shape, encoder.device)
    checkpoint = TrainingCheckpoint(run, asdict(settings), student, optimizers)
    restored = checkpoint.restore()
    spent, steps, seen = (restored.get(name, 0) for name in ("seconds", "steps", "seen"))
    budget, batch, mean_loss = 60 * minutes, _BATCHES.get(encoder.device.type, 16), None
    while spent < budget:
        started, elapsed = time.monotonic(), spent / budget
        torch.manual_seed(settings.seed * 1_000_003 + (steps := steps + 1))
        clean = views.batch(batch)
        # Resuming with more minutes does not go back to the first stage.
        on_pixels = elapsed < pixel_stage and not seen
        if on_pixels:
            loss = _pixel_loss(student, clean, settings.noise)
            share = rate_share(elapsed / pixel_stage)
        else:
            loss = _feature_loss(student, encoder, clean, settings.noise)
            share = rate_share(max(elapsed - pixel_stage, 0) / (1 - pixel_stage))
        loss.backward()
        if not math.isfinite(value := loss.item()):
            raise ReaasError(f"adaptation diverged at step {steps:,}; try another --seed")
        _step(student, optimizers, share, 1 if on_pixels else _DENOISER_SLOWING)
        if not on_pixels:
            mean_loss = value if mean_loss is None else mean_loss + 0.05 * (value - mean_loss)
            seen += batch
        spent += time.monotonic() - started
        checkpoint.save_if_due(seconds=spent, steps=steps, seen=seen)
        if run.progress:
            run.progress(int(min(spent, budget)), math.ceil(budget), mean_loss)
    return Adapter(student.tensors(), encoder.size, settings.noise), seen


def _step(
    student: Student, optimizers: list[torch.optim.Optimizer], share: float, slowing: float
) -> None:
    denoising = set(student.denoiser.parameters())
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = (
                group["peak"] * share * (slowing if group["params"][0] in denoising else 1)
            )
        optimizer.step()
    student.zero_grad()


def _pixel_loss(student: Student, clean: Tensor, noise: tuple[float, float]) -> Tensor:
    side = min(_PIXEL_SIDE, clean.shape[2])
    top, left = torch.randint(clean.shape[2] - side + 1, (2,)).tolist()
    crops = clean[..., top : top + side, left : left + side]
    return F.mse_loss(student.denoiser(*_noisy(crops, noise)), crops)


def _feature_loss(
    student: Student, encoder: VisionEncoder, clean: Tensor, noise: tuple[float, float]
) -> Tensor:
    """The tokens of a noisy image should be those that the frozen network gives the clean one."""
    with torch.autocast(encoder.device.type, torch.bfloat16, has_bfloat16(encoder.device)):
        wanted, wanted_tokens = encoder.read(encoder.network, encoder.normalised(clean))
        denoised = student.denoiser(*_noisy(clean, noise)).float()
        with student.attached():
            features, tokens = encoder.read(encoder.network, encoder.normalised(denoised))
    pooled = F.cosine_similarity(features, wanted)
    each = F.cosine_similarity(tokens, wanted_tokens, dim=2)
    return 2 - pooled.mean() - each.mean() + _PIXEL_WEIGHT * F.mse_loss(denoised, clean)


def _noisy(clean: Tensor, noise: tuple[float, float]) -> tuple[Tensor, Tensor]:
    least, most = noise
    sigma = least * (most / least) ** torch.rand_like(clean[:, :1, :1, :1]) ** _LOW_NOISE_BIAS
    return clean + sigma * torch.randn_like(clean), sigma
