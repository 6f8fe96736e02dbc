"""Install the client distribution alone in a new environment, and use it there without torch.

Run as `python -m tests.client.installed_alone`. It needs a package index, so it is no pytest test.
"""

import subprocess
import tempfile
import venv
from pathlib import Path

import numpy as np

from tests.support.shared import ROOT
from tests.support.stack import running_stack
from tests.support.tiny import DIMENSION, random_images, save_tiny_encoder


def check(folder):
    programs = folder / "venv" / "bin"
    venv.create(programs.parent, with_pip=True)
    subprocess.run([programs / "pip", "install", "--quiet", ROOT / "client"], check=True)
    np.savez(folder / "set.npz", images=random_images(4), labels=[0, 1, 0, 1])
    encoders = {"tiny": save_tiny_encoder(folder / "tiny")}
    with running_stack(folder / "home", encoders=encoders, parts=("api", "quick")) as stack:

        def run(program, *arguments):
            environment = {"REAAS_URL": stack.url, "REAAS_API_KEY": stack.key("alone")}
            command = [programs / program, *arguments]
            return subprocess.run(command, cwd=folder, env=environment, capture_output=True)

        for module in ("torch", "api", "models"):
            assert b"ModuleNotFoundError" in run("python", "-c", f"import {module}").stderr, module
        done = run("reaas", "features", "set.npz", "--out", "features.npz")
        assert done.returncode == 0, done.stderr
        assert np.load(folder / "features.npz")["features"].shape == (4, DIMENSION)
        refused = run("reaas", "certify", "--train", "set.npz", "--test", "set.npz", "--out", "out")
        assert b"`certify` extra" in refused.stderr, refused.stderr
    assert list(programs.parent.glob("lib/*/site-packages/reaas/report/templates/base.html"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch))
    print("The client works alone, without torch.")
