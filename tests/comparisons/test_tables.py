import subprocess
import sys

import numpy as np
import pytest

from benchmarks.paper import pieces
from benchmarks.paper.__main__ import main
from benchmarks.paper.report import Score, Table
from tests.client.digits import digits
from tests.support.shared import ROOT

MINIATURE = ["pretraining_images=16", "epochs=1", "train=40", "tests=20", "pixel_tests=10"]
MINIATURE += ["data=('cifar10',)", "samples=20", "noisy_epochs=2", "pixel_sigmas=(0.05,0.5)"]


def test_scores_in_a_column_are_cut_to_the_same_images_and_wrong_answers_count_zero(tmp_path):
    longer, shorter = {"radii": [0.4, pieces.WRONG, 9.0]}, {"radii": [0.0, 0.1]}
    text = Table("T", ["Name", "ACR"], [["a", Score(longer, 0.138)], ["b", Score(shorter)]])
    assert text.write(tmp_path).splitlines()[2:] == [
        "On the first 2 test images.",
        "",
        "| Name | ACR |",
        "| --- | --- |",
        "| a | 0.200 ± 0.141 (50%) [0.138] |",
        "| b | 0.050 ± 0.035 (100%) |",
    ]


def test_a_miniature_of_the_first_table_is_built_once_and_then_read_back(tmp_path, monkeypatch):
    for name in ("tiny-imagenet-train", "cifar10-train", "cifar10-test"):
        images, labels = digits(slice(40), 8, 8, 3)
        np.savez(tmp_path / name, images=images, labels=labels)
    monkeypatch.setattr("benchmarks.paper.store.examine_graph", lambda it: (it, None))
    monkeypatch.setattr("benchmarks.paper.pieces.TRIAL_SAMPLES", 20)
    monkeypatch.setattr("reaas.certification.methods.bounds.mlp.LEAST_STEPS", 15)
    command = ["quick", "--data", str(tmp_path), "--out", str(tmp_path), "--device", "cpu"]
    command += ["--only", "services", "--set", *MINIATURE]
    main(command)
    tables = (tmp_path / "quick" / "tables.md").read_text()
    assert "| SEaaS, SC | 2 | 120 | 0." in tables
    assert "%) [0.171] |" in tables
    assert (tmp_path / "quick" / "services.png").stat().st_size > 5000

    for path in tmp_path.glob("*.npz"):
        path.write_bytes(b"not to be read again")
    main(command)
    assert (tmp_path / "quick" / "tables.md").read_text() == tables
    with pytest.raises(Exception, match="cifar10-test"):
        main([*command, "tests=21"])


def test_the_tables_import_on_a_machine_with_only_the_numeric_libraries():
    absent = ["pydantic", "flask", "celery", "sqlalchemy", "httpx", "typer", "rich", "onnx"]
    code = f"import sys; sys.modules |= dict.fromkeys({absent}); import benchmarks.paper.__main__"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
