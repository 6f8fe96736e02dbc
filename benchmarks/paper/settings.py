"""How large the evaluation is, and the things that it compares."""

from dataclasses import dataclass

DATA = {"cifar10": "CIFAR-10", "svhn": "SVHN", "stl10": "STL-10", "tiny-imagenet": "Tiny-ImageNet"}
TINY_IMAGENET = "tiny-imagenet-train"
LAMBDA = 0.00075


@dataclass(frozen=True)
class Setting:
    """None takes all of a data set, or a recipe's own default."""

    pretraining_images: int | None = None
    attacked_images: int | None = None  # for the recipes that run PGD, at ten times the cost
    epochs: int = 500
    batch: int = 512
    lambdas: tuple[float, ...] = (0.000075, LAMBDA, 0.0075, 0.075)
    data: tuple[str, ...] = ("cifar10", "svhn", "stl10")
    studied: tuple[str, ...] = data  # in the tables after the first
    train: int | None = None
    tests: int | None = None
    pixel_tests: int | None = None  # for smoothing in pixel space
    searches: int | None = None  # test images for the slow bounds
    method: str = "crown"
    samples: int = 100_000
    sample_sweep: tuple[int, ...] = (100, 1000, 10_000, 100_000)
    pixel_sigmas: tuple[float, ...] = (0.125, 0.25, 0.5, 0.75, 1.0)
    noisy_epochs: int = 25
    surrogates: int = 10_000
    student_epochs: int = 100
    gammas: tuple[float, ...] = (0, 1e-4, 1e-3, 1e-2, 1e-1)


SETTINGS = {
    "quick": Setting(
        pretraining_images=25_600,
        attacked_images=6400,
        epochs=1,
        batch=128,
        lambdas=(LAMBDA, 0.0075),
        studied=("cifar10",),
        train=5000,
        tests=300,
        pixel_tests=100,
        searches=16,
        method="lipschitz",
        samples=1000,
        sample_sweep=(100, 1000, 10_000),
        pixel_sigmas=(0.25,),
        noisy_epochs=5,
        surrogates=2500,
        student_epochs=5,
        gammas=(0, 1e-1),
    ),
    "full": Setting(),
}


@dataclass(frozen=True)
class Trained:
    recipe: str
    spectral: float = 0.0
    data: str = TINY_IMAGENET


@dataclass(frozen=True)
class Bundled:
    name: str


Source = Trained | Bundled
OURS, PLAIN = Trained("moco", LAMBDA), Trained("moco")
METHODS = {
    "MoCo": PLAIN,
    "RoCL": Trained("rocl"),
    "MoCo + spectral": OURS,
    "Supervised": Trained("supervised"),
    "Adversarial": Trained("adversarial"),
    "Supervised + spectral": Trained("supervised", LAMBDA),
}
