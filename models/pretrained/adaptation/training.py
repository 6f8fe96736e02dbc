"""Adaptation, within a budget of minutes: first the denoiser on pixels, then all on features."""

import math
import time
from dataclasses import asdict, dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from models.image.pretrain.images import Augmentation, Images
from models.precision import has_bfloat16
from models.pretrained.adaptation.student import Student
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
_CROPS = Augmentation(0.45, stretch=4 / 3, shift=0, jitter=0.35, grey_share=0.02)
_PASTED_SHARE, _THUMBNAIL_SHARE = 0.25, 0.04
_LEAST_CHANCE = 0.1  # of a blank image, beside 1 for one that is nowhere flat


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
    optimizers = student.optimizers()
    pictures = Pictures(images, encoder.input_shape, encoder.device)
    checkpoint = TrainingCheckpoint(run, asdict(settings), student, optimizers)
    restored = checkpoint.restore()
    spent, steps, seen = (restored.get(name, 0) for name in ("seconds", "steps", "seen"))
    budget, batch, mean_loss = 60 * minutes, _BATCHES.get(encoder.device.type, 16), None
    while spent < budget:
        started, elapsed = time.monotonic(), spent / budget
        torch.manual_seed(settings.seed * 1_000_003 + (steps := steps + 1))
        clean = pictures.batch(batch)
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


@dataclass(frozen=True, eq=False)
class Pictures:
    """The clean pictures to train on: as varied, cluttered and sharp as photographs."""

    images: Images
    shape: tuple[int, ...]
    device: torch.device

    @cached_property
    def _chances(self) -> Tensor:
        """Drawings and plain backgrounds teach little, so they are seen less."""
        blocks = self.images.pixels.split(256)
        changing = (block.diff(dim=3).any(dim=1).float().mean(dim=(1, 2)) for block in blocks)
        return _LEAST_CHANCE + (1 - _LEAST_CHANCE) * torch.cat([*changing]) ** 4

    def batch(self, count: int) -> Tensor:
        """Random crops. Some get a piece of another pasted in, and some are enlarged thumbnails."""
        channels, size, _ = self.shape
        chosen = self.images[torch.multinomial(self._chances, count, True)].to(self.device)
        if chosen.shape[1] > channels:
            chosen = chosen.mean(dim=1, keepdim=True)
        views = _sharpened(_resized(_CROPS(chosen.expand(-1, channels, -1, -1)), size))
        draws = torch.rand(count).tolist()
        for view, other, draw in zip(views, views.roll(1, 0), draws, strict=True):
            if draw < _PASTED_SHARE:
                side = int(torch.randint(size // 3, 3 * size // 4 + 1, ()))
                top, left = torch.randint(size - side + 1, (2,)).tolist()
                view[:, top : top + side, left : left + side] = _resized(other[None], side)[0]
            elif draw < _PASTED_SHARE + _THUMBNAIL_SHARE:
                thumbnail = _resized(view[None], int(torch.randint(28, 64, ())))
                view.copy_(_resized(thumbnail, size)[0])
        return views


def _resized(images: Tensor, size: int) -> Tensor:
    return F.interpolate(images, size, mode="bilinear", antialias=True)


def _sharpened(views: Tensor) -> Tensor:
    """Gives back, by a random amount, the detail that cropping and resizing blurred."""
    blurred = F.avg_pool2d(views, 3, stride=1, padding=1, count_include_pad=False)
    amounts = 1.2 * torch.rand_like(views[:, :1, :1, :1])
    return (views + amounts * (views - blurred)).clamp(0, 1)
