"""The files that each released commit stored. README.md says how they were made."""

import gzip
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


@dataclass(frozen=True)
class Release:
    commit: str

    @property
    def stored(self):
        return Path(__file__).resolve().with_name("stored") / self.commit

    def unzipped(self, name):
        return gzip.decompress((self.stored / f"{name}.gz").read_bytes())

    def recorded(self, name):
        """What the released code answered."""
        return json.loads(self.unzipped(f"answers/{name}.json"))

    @cached_property
    def home(self):
        """Its `keys`, its `requests`, and its answers when `saved` and at its jobs' `end`."""
        return self.recorded("home")


FIRST, SECOND = Release("7a53f9d"), Release("ef1a60e")
