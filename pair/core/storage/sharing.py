"""A job's settings with hashes in place of the user's source."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any


def without_source(settings: Mapping[str, Any]) -> dict[str, Any]:
    texts = settings.get("user_code", {})
    digests = {file: sha256(text.encode()).hexdigest() for file, text in texts.items()}
    kept = {key: value for key, value in settings.items() if key != "user_code"}
    return {"user_digests": digests} | kept
