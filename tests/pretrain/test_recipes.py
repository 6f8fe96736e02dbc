import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits

from models.files import encoder_digest, load_encoder
from models.image.pretrain.convolutional import (
    ARCHITECTURES,
    ConvolutionalNetwork,
    NormProduct,
    most_harmful,
)
from models.image.pretrain.images import CONTRASTIVE_VIEWS, Augmentation
from models.image.pretrain.lipschitz import PatchNetwork, StagePlan
from models.recipes import pretrain
from models.training import Run
from reaas.data import open_dataset
from reaas.errors import ReaasError

QUICK = {"epochs": 3, "batch": 32, "dimension": 16, "flip": False}
TINY = QUICK | {"size": 8, "architecture": "base"}
SMALL = QUICK | {"architecture": "small", "epochs": 2, "batch": 128}


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    data, path = load_digits(), tmp_path_factory.mktemp("digits") / "digits.npz"
    np.savez(path, images=(data.images[:512] * 15).astype("uint8"), labels=data.target[:512])
    return open_dataset(path)


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        ("moco", TINY | {"epochs": 12}),
        ("rocl", TINY),
        ("supervised", TINY),
        ("adversarial", TINY),
        ("lipschitz", SMALL),
        ("lipschitz", SMALL | {"labels": False}),
    ],
)
def test_every_recipe_lowers_its_loss_and_records_how(digits, recipe, options):
    losses = []
    run = Run(progress=lambda done, total, loss: losses.append(loss))
    facts = pretrain(recipe, digits, run, **options).provenance
    assert facts["loss"] < max(loss for loss in losses if loss is not None) - 0.02
    assert (facts["recipe"], facts["inputs"]) == (recipe, 512)
    assert options.items() <= facts["settings"].items()
    if recipe == "lipschitz":
        assert 0.999 < facts["product_of_norms"] < 1.01


def test_the_spectral_term_lowers_the_product_of_norms(digits):
    plain, penalised = (pretrain("supervised", digits, **TINY, spectral=it) for it in (0, 0.05))
    assert penalised.lipschitz_constant < plain.lipschitz_constant / 2


def test_an_encoder_that_tells_no_images_apart_is_refused():
    with pytest.raises(ReaasError, match="the same features"):
        pretrain("pca", open_dataset(np.zeros((4, 8, 8), "uint8")), size=8, dimension=2)


def test_pca_keeps_the_variance_of_the_leading_components(digits):
    pixels = np.stack(list(digits))
    features = pretrain("pca", digits, size=8, dimension=5).features(pixels)
    variances = np.linalg.eigvalsh(np.cov(pixels.reshape(512, -1).T / 255, bias=True))[::-1]
    assert features.var(axis=0) == pytest.approx(variances[:5], rel=2e-3)


class Interrupted(Exception):
    pass


@pytest.mark.parametrize(("recipe", "options"), [("moco", TINY), ("lipschitz", SMALL)])
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(digits, tmp_path, recipe, options):
    def interrupt(done, total, loss):
        if done == total - 1:
            raise Interrupted

    checkpoint, steps = tmp_path / "checkpoint", []
    with pytest.raises(Interrupted):
        pretrain(recipe, digits, Run("cpu", checkpoint, 0, interrupt), **options)
    with pytest.raises(ReaasError, match="from a run with seed 0, not 1"):
        pretrain(recipe, digits, Run("cpu", checkpoint), **options, seed=1)
    with pytest.raises(ReaasError, match="from a run with data_digest"):
        pretrain(recipe, digits.select(range(300)), Run("cpu", checkpoint), **options)
    run = Run("cpu", checkpoint, progress=lambda *tick: steps.append(tick))
    resumed = pretrain(recipe, digits, run, **options)
    assert len(steps) == 512 // options["batch"]
    assert encoder_digest(resumed) == encoder_digest(pretrain(recipe, digits, **options))


def test_the_exported_maxmin_graph_computes_what_the_folded_network_did():
    torch.manual_seed(0)
    plans = [StagePlan(2, 16, 3), StagePlan(2, 32, 2), StagePlan(4, 10, 1)]
    network, images = PatchNetwork((3, 16, 16), plans), torch.rand(4, 3, 16, 16)
    for stage in network.stages:
        torch.nn.init.normal_(stage.stack.biases, std=0.1)
        for matrix in stage.stack.body.data:
            torch.nn.init.orthogonal_(matrix)
    exported = network.graph().to("cpu", torch.float32).forward(images - 0.5)
    assert torch.allclose(exported, network(images), atol=2e-3)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_papers_networks_export_unchanged(architecture):
    network, images = (
        ConvolutionalNetwork((3, 32, 32), architecture, None),
        torch.rand(2, 3, 32, 32),
    )
    assert torch.allclose(network.graph().forward(images - 0.5), network(images), atol=1e-4)


def test_power_iteration_comes_near_the_proven_product_from_below():
    torch.manual_seed(0)
    graph = ConvolutionalNetwork((3, 32, 32), "reaas", None).graph()
    product = NormProduct(graph)
    estimate = max(product(graph).item() for _ in range(5))
    assert 0.9 < estimate / graph.lipschitz_constants()[-1] < 1


def test_the_training_attack_reaches_the_corner_of_its_box_inside_the_pixel_range():
    images, signs = torch.tensor([0.5, 0.5, 0.95, 0.0]), torch.tensor([1.0, -1, 1, -1])
    attacked = most_harmful(images, lambda x: x @ signs, 0.1)
    assert attacked.tolist() == pytest.approx([0.6, 0.4, 1, 0])


def test_views_differ_from_image_to_image_and_stay_pixels():
    torch.manual_seed(0)
    image = torch.rand(1, 3, 8, 8)
    views = CONTRASTIVE_VIEWS(image.expand(50, -1, -1, -1))
    assert len(views.unique(dim=0)) == 50
    assert 0 <= views.min() <= views.max() <= 1
    assert torch.equal(Augmentation(shift=0, flip=False)(image), image)
    mirrored = Augmentation(shift=0)(image.expand(50, -1, -1, -1))
    assert 10 < sum(torch.equal(view, image[0].flip(2)) for view in mirrored) < 40


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ("simclr", {}, "choose from lipschitz, moco"),
        ("pca", {"max_words": 3}, "does not take --max-words"),
        ("pca", {"size": 8, "dimension": 65}, "passes the 64 values"),
        ("moco", {"epochs": 0}, "--epochs must be above 0"),
        ("moco", {"spectral": float("nan")}, "--spectral must be at least 0"),
        ("moco", {"architecture": "resnet"}, "one of reaas, base"),
        ("lipschitz", {"size": 40}, "multiple of 16"),
        ("supervised", TINY | {"rate": 1e12}, "diverged"),
        ("pooled", {}, "takes texts, not images"),
    ],
)
def test_bad_settings_are_refused_by_name(digits, recipe, options, message):
    with pytest.raises(ReaasError, match=message):
        pretrain(recipe, digits, **options)


def test_the_command_trains_on_a_folder_of_mixed_images_and_names_the_unreadable_one(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number, mode in enumerate(["RGB", "L", "RGB", "RGBA"]):
        Image.new(mode, (20 + number, 50), "grey" if number % 2 else "red").save(
            folder / f"{number}.png"
        )
    (folder / "broken.png").write_bytes(b"not an image")
    out = tmp_path / "mine.safetensors"

    def run(recipe):
        command = [Path(sys.executable).with_name("reaas-server"), "pretrain", folder, "--out", out]
        command += ["--recipe", recipe, "--epochs", "1", "--terms", "Ours"]
        environment = os.environ | {"REAAS_HOME": str(tmp_path / "home")}
        return subprocess.run(command, capture_output=True, text=True, env=environment)

    assert "left out broken.png" in run("moco").stderr
    encoder = load_encoder(out)
    assert (encoder.graph.input_shape, encoder.dimension) == ((3, 32, 32), 256)
    assert (encoder.terms, encoder.provenance["inputs"]) == ("Ours", 4)
    refused = run("supervised")
    assert refused.returncode == 1
    assert refused.stderr.splitlines()[-1].startswith("Error: this recipe needs labels")
