"""The code of a released commit."""

import subprocess

from benchmarks.support.shared import ROOT

COMMIT = "7a53f9d"


def export(folder, commit=COMMIT):
    """Write the released code into a folder. False if this checkout lacks that history."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode == 0:
        subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    return archive.returncode == 0


def running(code, environment):
    """An environment in which Python imports the code in this folder, not the installed one."""
    return {**environment, "PYTHONPATH": f"{code}:{code / 'client'}"}
