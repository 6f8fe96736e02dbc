"""Verifying what the service signed: a certificate, or a webhook."""

import json
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import jwt
from jwt.algorithms import OKPAlgorithm
from pydantic import ValidationError
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from reaas.errors import ReaasError
from reaas.schemas import WebhookEvent
from reaas.schemas.classifiers import CERTIFICATE_VERSION

# Two names for one algorithm (RFC 8037 and RFC 9864). A certificate cannot ask for another.
_ALGORITHMS = ("EdDSA", "Ed25519")
_JWS = jwt.PyJWS(algorithms=["EdDSA"])
_JWS.register_algorithm("Ed25519", OKPAlgorithm())


class PublicKeys:
    """The Ed25519 keys of a `jwks.json`. Any others in it are passed over, as RFC 7517 asks."""

    def __init__(self, key_set: Mapping[str, Any]) -> None:
        if not isinstance(key_set, Mapping) or not isinstance(key_set.get("keys"), list):
            raise ReaasError("the keys are not a jwks.json")
        self._keys: dict[str | None, Any] = {}
        for key in key_set["keys"]:
            with suppress(LookupError, TypeError, ValueError, jwt.PyJWTError):
                if key["crv"] == "Ed25519":
                    self._keys[key["kid"]] = OKPAlgorithm.from_jwk(key)
        if not self._keys:
            raise ReaasError("there is no Ed25519 key among the keys")

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls(json.loads(path.read_bytes()))
        except (RecursionError, ValueError):
            raise ReaasError(f"{path} is not JSON") from None

    def claims_of(self, certificate: str) -> dict[str, Any]:
        try:
            header = jwt.get_unverified_header(certificate)
            if header.get("alg") not in _ALGORITHMS:
                raise ReaasError(f"the certificate's `alg` is {header.get('alg')!r:.40}, not EdDSA")
            if (key := self._keys.get(header.get("kid"))) is None:
                raise ReaasError(f"the certificate is by another key, {header.get('kid')!r:.60}")
            claims = json.loads(_JWS.decode(certificate, key, _ALGORITHMS))
        except jwt.InvalidSignatureError:
            raise ReaasError("the certificate's signature does not match what it says") from None
        except (RecursionError, ValueError, jwt.PyJWTError):
            raise ReaasError("the certificate is not a compact JWS") from None
        if not isinstance(claims, dict) or "input_sha256" not in claims:
            raise ReaasError("what is signed is not a certificate")
        if claims.get("version") not in (None, CERTIFICATE_VERSION):
            raise ReaasError("the certificate is of a newer format; upgrade the client")
        return claims


def verify_certificate(certificate: str, keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return a certificate's claims if one of `keys`, a parsed `jwks.json`, signed it."""
    return PublicKeys(keys).claims_of(certificate)


def verify_webhook(body: bytes | str, headers: Mapping[str, str], secret: str) -> WebhookEvent:
    """Return the event, or raise ReaasError if it is forged, altered or over five minutes old.

    `body` is the request's body exactly as it came, and `secret` is `Client().webhook_secret()`.
    """
    try:
        # Anyone can sign with an empty key, and what is not base64 decodes to one.
        if not secret or not b64decode(secret.removeprefix("whsec_") + "=="):
            raise ValueError("the secret is empty; `Client().webhook_secret()` gives it")
        return WebhookEvent.model_validate(Webhook(secret).verify(body, dict(headers.items())))
    except ValidationError:
        raise ReaasError("the webhook is signed, but is not a job's event") from None
    except (WebhookVerificationError, ValueError) as error:
        raise ReaasError(f"the webhook cannot be trusted: {error}") from None
