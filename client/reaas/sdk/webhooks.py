"""Checking that a webhook came from the service."""

from base64 import b64decode
from collections.abc import Mapping

from pydantic import ValidationError
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from reaas.errors import ReaasError
from reaas.schemas import WebhookEvent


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
