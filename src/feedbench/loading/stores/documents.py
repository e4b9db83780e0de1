"""The JSON files of an export. Each has a format version, and a checksum of the rest, which older exports lack."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from feedbench.errors import UserError, one_line

_CHECKSUM = "checksum"


def _checksum(values: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]


def with_checksum(values: Mapping[str, Any]) -> dict[str, Any]:
    return {**values, _CHECKSUM: _checksum(values)}


@contextmanager
def reading_document(content: bytes, file: object, newest_version: int) -> Iterator[dict[str, Any]]:
    """Yields its values. One that the block misses, or finds of the wrong type, counts as damage."""
    try:
        values = dict(json.loads(content))
        if values.get("format_version", 1) > newest_version:
            raise UserError(f"{file}: written by a newer feedbench (format {values['format_version']}); upgrade.")
        if _CHECKSUM in values and values.pop(_CHECKSUM) != _checksum(values):
            raise UserError(
                f'{file} is damaged: its checksum differs. Copy it again. If you edited it, delete "{_CHECKSUM}".'
            )
        yield values
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{file} is damaged ({one_line(error)}); copy it again, or export again.") from None
