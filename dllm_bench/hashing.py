"""Hashes and random streams that are the same on every machine and in every process."""

import hashlib
import json
from typing import Any


def digest(*parts: Any) -> str:
    """SHA-256, in hex, of values that JSON can hold."""
    encoded = json.dumps(parts, sort_keys=True, separators=(",", ":"), default=str)
    return hashlib.sha256(encoded.encode()).hexdigest()


def seed_from(*parts: Any) -> int:
    """A 128-bit seed that depends on `parts` alone."""
    return int(digest(*parts)[:32], 16)
