"""A command in a process of its own, forked from one that has imported the big libraries.

Those imports take longer than most commands. What a command imports must be tested without this.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["httpx", "pytest", "scipy.stats", "torch", "torch._dynamo"])


def run_module(module, arguments, environment, folder):
    """As `subprocess.run` of `python -m MODULE ARGUMENTS`, with its output captured as text."""
    line = [module, *map(str, arguments)]
    with tempfile.TemporaryDirectory() as captured:
        outputs = [Path(captured) / name for name in ("stdout", "stderr")]
        process = _CONTEXT.Process(target=_run, args=(line, dict(environment), folder, outputs))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        return subprocess.CompletedProcess(line, process.exitcode, *map(Path.read_text, outputs))


def _run(line, environment, folder, outputs):
    for descriptor, path in enumerate(outputs, start=1):
        with path.open("wb") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = line
    runpy.run_module(line[0], run_name="__main__")
