"""What every call shares: the transport, the encoders that it stays on, and sessions."""

import os
import warnings
from pathlib import Path
from typing import Self, TypeVar

from reaas import schemas
from reaas.errors import ReaasError
from reaas.progress import Progress
from reaas.sdk.journal import Journal
from reaas.sdk.results import Results
from reaas.sdk.session import Session
from reaas.sdk.transport import ServiceTransport

DEFAULT_URL = "http://127.0.0.1:8000"

Answers = TypeVar("Answers", bound=Results)


class Connection:
    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        progress: bool = False,
        retry_seconds: float = 120,
    ) -> None:
        key = (api_key or os.environ.get("REAAS_API_KEY", "")).strip()
        if not key:
            raise ReaasError("set REAAS_API_KEY to a key from `reaas-server keys create`")
        url = (url or os.environ.get("REAAS_URL") or DEFAULT_URL).strip()
        self.transport = ServiceTransport(url, key, retry_seconds)
        self.progress = Progress(progress)
        self._digests: dict[tuple[str | None, str], str] = {}  # what each name meant at first
        self._seen: dict[str, schemas.Encoder] = {}  # by digest

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.transport.close()

    def encoders(self) -> list[schemas.Encoder]:
        return self.transport.fetch(schemas.EncoderList, "GET", "/v1/encoders").data

    def encoder(self, name: str | None = None, modality: str = "image") -> schemas.Encoder:
        """Find an encoder by name or digest, or the default one of a modality.

        This client then stays on that digest, whatever the provider renames or makes the default.
        """
        served = self.encoders()
        self._seen |= {encoder.digest: encoder for encoder in served}
        if digest := self._digests.get((name, modality)):
            if same := [encoder for encoder in served if encoder.digest == digest]:
                return max(same, key=lambda it: it.name == name if name else it.default)
            raise ReaasError(f"this client began on encoder {digest}, which is no longer served")
        for encoder in served:
            is_default = name is None and encoder.default and encoder.modality == modality
            if is_default or name in (encoder.name, encoder.digest):
                if encoder.modality != modality:
                    raise ReaasError(f"{encoder.name} encodes {encoder.modality}s, not {modality}s")
                self._digests[name, modality] = encoder.digest
                return encoder
        wanted = f"default {modality} encoder" if name is None else f"encoder {name!r}"
        names = ", ".join(encoder.name for encoder in served) or "none"
        raise ReaasError(f"the service has no {wanted}; it has {names}")

    def account(self) -> schemas.Account:
        return self.transport.fetch(schemas.Account, "GET", "/v1/account")

    def session(self, resume: str | Path | None = None) -> Session:
        """Begin requests that share their uploads, with a journal beside `resume` if given."""
        folder = None if resume is None else Path(f"{resume}.resume")
        return Session(self.transport, self.progress, self.account().limits, Journal(folder))


def warned(results: Answers) -> Answers:
    results.require_an_answer()
    if results.errors:
        warnings.warn("; ".join(results.failures()), stacklevel=3)
    return results
