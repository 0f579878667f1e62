"""Signed webhooks. MLflow's scheme is Standard Webhooks with other header names and the secret taken as text."""

from collections.abc import Mapping
from datetime import UTC, datetime

from pydantic import SecretStr
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from service.errors import Unauthorized

_STANDARD = ("webhook-id", "webhook-timestamp", "webhook-signature")
_MLFLOW = ("x-mlflow-delivery-id", "x-mlflow-timestamp", "x-mlflow-signature")


def _delivery_id(secret: str | bytes, names: tuple[str, ...], headers: Mapping[str, str], body: bytes) -> str:
    given = {standard: headers.get(name, "") for standard, name in zip(_STANDARD, names, strict=True)}
    try:
        Webhook(secret).verify(body, given, json_parse=False)
    except WebhookVerificationError as error:
        raise Unauthorized(
            f"{error}. The headers {', '.join(names)} must sign the body with the shared secret, within 5 minutes."
        ) from error
    return given["webhook-id"]


def verify_standard(secret: SecretStr, headers: Mapping[str, str], body: bytes) -> str:
    """The delivery's id, which a repeated delivery keeps."""
    return _delivery_id(secret.get_secret_value(), _STANDARD, headers, body)


def verify_mlflow(secret: SecretStr, headers: Mapping[str, str], body: bytes) -> str:
    return _delivery_id(secret.get_secret_value().encode(), _MLFLOW, headers, body)


def sign(secret: SecretStr, delivery_id: str, body: bytes) -> dict[str, str]:
    now = datetime.now(UTC)
    signature = Webhook(secret.get_secret_value()).sign(delivery_id, now, body)
    return dict(zip(_STANDARD, (delivery_id, str(int(now.timestamp())), signature), strict=True))
