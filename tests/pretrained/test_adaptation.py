"""`adapt`, its file, and the draws of an adapted encoder."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from models import load_encoder
from models.encoder import EncoderError
from models.image.draws import rescaled
from models.image.pretrain.images import Images
from models.pretrained.adaptation import training
from models.pretrained.adaptation.run import adapt
from models.pretrained.adaptation.student import Student
from models.pretrained.adaptation.training import Adaptation, train_adapter
from models.pretrained.adapter import Adapter, save_adapter
from models.registration import prepare_encoder
from models.sources import open_source
from models.training import Run
from reaas.data import open_dataset
from reaas.errors import ReaasError
from tests.pretrained.folders import SIZE, image_folder, smooth_images


@pytest.fixture
def a_second_a_step(monkeypatch):
    """The budget is in minutes, and a test needs the same steps on any machine."""

    class Clock:
        readings = iter(range(10**6))

        def monotonic(self):
            return next(self.readings)

    monkeypatch.setattr(training, "time", Clock())


@pytest.mark.parametrize("kind", ["dinov2", "resnet"])
def test_adapting_brings_noisy_features_nearer_the_clean_ones(kind, tmp_path, a_second_a_step):
    folder, pixels = image_folder(tmp_path / kind, kind), smooth_images(300)
    adapted = adapt(open_source(folder), open_dataset(pixels), Adaptation((0.3, 0.6)), 1.5, Run())
    assert adapted.held_out == 30 and adapted.provenance["images"] == 270
    assert all(it.after.similarity > it.before.similarity + 0.03 for it in adapted.gains)

    save_adapter(adapted.adapter, tmp_path / "adapter", adapted.provenance)
    plain, prepared = prepare_encoder(folder), prepare_encoder(folder, adapter=tmp_path / "adapter")
    assert prepared.facts.noise == (0.3, 0.6) and prepared.digest != plain.digest
    encoder = load_encoder(prepared.content)
    encoder.noisy_features(torch.rand(1, 3, SIZE, SIZE), 0.3)
    # Merging the adapter for those draws must have left the published weights alone.
    assert np.array_equal(encoder.features(pixels), load_encoder(plain.content).features(pixels))
    other = image_folder(tmp_path / "other", kind, seed=1)
    with pytest.raises(EncoderError, match="trained for another network"):
        prepare_encoder(other, adapter=tmp_path / "adapter")
    with pytest.raises(EncoderError, match=f"for --size {SIZE}, not 32"):
        prepare_encoder(folder, size=32, adapter=tmp_path / "adapter")


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("kind", ["vit", "resnet"])
@torch.no_grad()
def test_a_merged_adapter_computes_what_was_trained_draw_by_draw(kind, bfloat16, tmp_path):
    encoder, noisy = open_source(image_folder(tmp_path, kind)), torch.rand(4, 3, SIZE, SIZE)
    encoder = replace(encoder, precision="bfloat16" if bfloat16 else "float32")
    student = Student(encoder.network, 3)
    for up in student.up.values():
        up.normal_(0, 0.1)
    denoised = encoder.normalised(student.denoiser(noisy, torch.full((4, 1, 1, 1), 0.3)))
    with student.attached():
        trained, _ = encoder.read(encoder.network, denoised)
    adapted = replace(encoder, adapter=Adapter(student.tensors(), SIZE, (0.2, 0.8)))
    drawn, room = adapted.noisy_features(noisy, 0.3), (0.1 if bfloat16 else 0.005) * trained.norm()
    assert (drawn - trained).norm() < room < (encoder.forward(denoised) - trained).norm()
    beside_others = adapted.noisy_features(torch.cat([noisy[:1], 100 * noisy[1:]]), 0.3)
    assert torch.equal(beside_others[0], drawn[0])
    at_another_sigma = adapted.noisy_features(noisy, 0.7)
    assert torch.equal(at_another_sigma, replace(adapted).noisy_features(noisy, 0.7))


def test_an_interrupted_run_ends_where_an_unbroken_one_does(tmp_path, a_second_a_step):
    encoder = open_source(image_folder(tmp_path / "model"))
    images = Images(torch.from_numpy(smooth_images(20)).permute(0, 3, 1, 2), None)
    whole, _ = train_adapter(encoder, images, Adaptation(), 0.2, Run())

    def interrupt(done, *_):
        if done == 5:
            raise KeyboardInterrupt

    run = Run(checkpoint=tmp_path / "checkpoint", checkpoint_seconds=0, progress=interrupt)
    with pytest.raises(KeyboardInterrupt):
        train_adapter(encoder, images, Adaptation(), 0.2, run)
    with pytest.raises(ReaasError, match="is from a run with noise"):
        train_adapter(encoder, images, Adaptation((0.1, 0.2)), 0.2, run)
    resumed, _ = train_adapter(encoder, images, Adaptation(), 0.2, run)
    assert all(torch.equal(resumed.tensors[name], it) for name, it in whole.tensors.items())


def untrained(encoder):
    student = Student(encoder.network, 3)
    for up in student.up.values():
        up.data.normal_(0, 0.1)
    return replace(encoder, adapter=Adapter(student.tensors(), SIZE, (0.2, 0.8)))


def test_training_goes_on_from_the_encoder_s_own_adapter(tmp_path, a_second_a_step):
    encoder = untrained(open_source(image_folder(tmp_path)))
    images = Images(torch.from_numpy(smooth_images(20)).permute(0, 3, 1, 2), None)
    trained, seen = train_adapter(encoder, images, Adaptation(seed=5), 2 / 60, Run())
    assert seen == 2 * 16  # no step went to the pixel stage
    start, end = (
        torch.cat([it.tensors[name].float().flatten() for name in trained.tensors])
        for it in (encoder.adapter, trained)
    )
    assert 0 < (end - start).norm() < 0.05 * start.norm()


@pytest.mark.parametrize("shape", [(SIZE, SIZE, 3), (5, 7, 3), (SIZE + 9, 3, 1), (1, 1, 3)])
def test_an_adapted_encoder_s_draws_lose_no_detail_and_have_a_true_scale(shape, tmp_path):
    encoder = untrained(open_source(image_folder(tmp_path)))
    matrix, scale = rescaled(encoder, np.eye(np.prod(shape)).reshape(-1, *shape))
    gains = scale * torch.linalg.svdvals(matrix.flatten(1))
    kept = min(shape[0], SIZE) * min(shape[1], SIZE) * shape[2]
    assert gains.max() < 1 and gains[kept - 1] > 1 - 1e-6
    grey, _ = rescaled(encoder, np.full((1, *shape), 0.3))
    torch.testing.assert_close(grey, torch.full_like(grey, 0.3))
