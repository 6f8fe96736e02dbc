"""What an unfinished run has already uploaded, paid for and computed."""

import hashlib
import json
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from reaas.errors import ReaasError

_VERSION = 2


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def array_digest(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


class Journal:
    """Ids by fingerprint, kept in `folder` until the run ends. Without one, in memory only."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.entries: dict[str, str] = {}
        # Part of every idempotency key: a run shares its jobs with its own retries, and no other.
        self.run = secrets.token_hex(16)
        self.version = _VERSION  # a run of version 1 began with its names sent, and no nonce
        if folder is not None and (folder / "journal.json").exists():
            try:
                saved = json.loads((folder / "journal.json").read_bytes())
                self.run, self.entries = saved["run"], saved["entries"]
                self.version = saved["version"]
            except (ValueError, KeyError, TypeError):
                raise ReaasError(f"{folder} is damaged; remove it to start afresh") from None

    @property
    def nonce(self) -> str | None:
        """Tells this run from every other, and nothing of its secret."""
        return None if self.version == 1 else fingerprint(self.run, "nonce")

    def record(self, key: str, value: str) -> None:
        self.entries[key] = value
        self.save()

    def keep(self, name: str, write: Callable[[Path], object]) -> None:
        """Store a file that `kept` will find, but only once it is whole."""
        if self.folder is not None:
            self.save()
            write(self.folder / "draft")
            (self.folder / "draft").replace(self.folder / name)

    def remembered(self, name: str, work: Callable[[], Any]) -> Any:
        """What `work` gives, which JSON must hold. A run that resumes does not do it again."""
        if path := self.kept(name):
            return json.loads(path.read_bytes())
        text = json.dumps(work())
        self.keep(name, lambda draft: draft.write_text(text))
        return json.loads(text)

    def kept(self, name: str) -> Path | None:
        return self.folder / name if self.folder and (self.folder / name).exists() else None

    def save(self) -> None:
        if self.folder is not None:
            self.folder.mkdir(parents=True, exist_ok=True)
            draft = self.folder / "journal.draft"
            contents = {"version": self.version, "run": self.run, "entries": self.entries}
            draft.write_text(json.dumps(contents))
            draft.replace(self.folder / "journal.json")

    def discard(self) -> None:
        if self.folder is not None:
            shutil.rmtree(self.folder, ignore_errors=True)
