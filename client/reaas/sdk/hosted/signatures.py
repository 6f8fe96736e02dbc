"""Verifying one certificate against a provider's public keys."""

import json
from collections.abc import Mapping
from typing import Any

import jwt

from reaas.errors import ReaasError

_ALGORITHM = "EdDSA"  # never the one that a certificate asks for


class PublicKeys:
    """The Ed25519 keys of a `jwks.json`."""

    def __init__(self, key_set: Mapping[str, Any]) -> None:
        try:
            usable = (key for key in key_set["keys"] if key.get("crv") == "Ed25519")
            self._keys = {key["kid"]: jwt.PyJWK(key, _ALGORITHM).key for key in usable}
        except (AttributeError, LookupError, TypeError, ValueError, jwt.PyJWTError):
            raise ReaasError("the keys are not a jwks.json") from None
        if not self._keys:
            raise ReaasError("there is no Ed25519 key among the keys")

    def claims_of(self, certificate: str) -> dict[str, Any]:
        try:
            header = jwt.get_unverified_header(certificate)
            if header.get("alg") != _ALGORITHM:
                raise ReaasError(f"the certificate's `alg` is {header.get('alg')!r:.40}, not EdDSA")
            if (key := self._keys.get(header.get("kid"))) is None:
                raise ReaasError(f"the certificate is by another key, {header.get('kid')!r:.60}")
            claims = json.loads(jwt.api_jws.decode(certificate, key, [_ALGORITHM]))
        except jwt.InvalidSignatureError:
            raise ReaasError("the certificate's signature does not match what it says") from None
        except (RecursionError, ValueError, jwt.PyJWTError):
            raise ReaasError("the certificate is not a compact JWS") from None
        if not isinstance(claims, dict) or "input_sha256" not in claims:
            raise ReaasError("what is signed is not a certificate")
        return claims


def verify_certificate(certificate: str, keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return a certificate's claims if one of `keys`, a parsed `jwks.json`, signed it."""
    return PublicKeys(keys).claims_of(certificate)
