"""Authenticating a delivery to Lark's webhook."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from botpost.providers.lark import crypto
from botpost.providers.webhook import BadDelivery, check_secret, check_timestamp, parse
from botpost.providers.wire import load_object, obj

# Lark's last retry comes 7 h 5 min after the first try, and may carry the first timestamp.
# Refusing it would lose a message, while a replay inside the window is only a duplicate.
MAX_AGE_SECONDS = 8 * 3600
WRONG_SECRETS = (
    "The webhook refuses deliveries in Lark's name. Check LARK_ENCRYPT_KEY and "
    "LARK_VERIFICATION_TOKEN against the developer console, and this machine's clock."
)


def is_challenge(envelope: Mapping[str, Any]) -> bool:
    return envelope.get("type") == "url_verification"


@dataclass(frozen=True)
class Callback:
    app_id: str
    encrypt_key: str | None = field(repr=False)
    verification_token: str | None = field(repr=False)

    def open(self, headers: Mapping[str, str], body: bytes) -> Mapping[str, Any]:
        """The authenticated envelope. Anything else raises `BadDelivery`."""
        if self.encrypt_key:
            envelope = _unseal(headers, body, self.encrypt_key)
        elif self.verification_token:
            envelope = parse(body)
            if "encrypt" in envelope:
                raise BadDelivery(401, "encrypt-key-missing")
        else:
            raise BadDelivery(401, "no-webhook-secret")
        header = obj(envelope, "header")
        if self.verification_token:
            check_secret(self.verification_token, header.get("token", envelope.get("token")))
        if header.get("app_id", self.app_id) != self.app_id:
            raise BadDelivery(401, "another-app")
        return envelope

    def claims_to_be_larks(self, headers: Mapping[str, str], body: bytes) -> bool:
        """Tells a delivery under other secrets from a stray request. It proves nothing."""
        return "x-lark-signature" in headers or self.app_id.encode() in body


def _unseal(headers: Mapping[str, str], body: bytes, key: str) -> Mapping[str, Any]:
    if (given := headers.get("x-lark-signature")) is not None:
        timestamp = check_timestamp(headers.get("x-lark-request-timestamp"), skew=MAX_AGE_SECONDS)
        nonce = headers.get("x-lark-request-nonce", "")
        check_secret(crypto.signature(timestamp, nonce, key, body), given)
        outer = parse(body)
        if (envelope := _decrypt(outer, key) if "encrypt" in outer else outer) is None:
            raise BadDelivery(400, "unreadable-body")
        return envelope
    # Only the challenge comes unsigned. One answer for every failure leaves no padding oracle.
    envelope = _decrypt(load_object(body) or {}, key) if len(body) <= 4096 else None
    if envelope is None or not is_challenge(envelope):
        raise BadDelivery(401, "bad-signature")
    return envelope


def _decrypt(outer: Mapping[str, Any], key: str) -> Mapping[str, Any] | None:
    try:
        return load_object(crypto.decrypt(outer["encrypt"], key))
    except (KeyError, TypeError, ValueError):
        return None
