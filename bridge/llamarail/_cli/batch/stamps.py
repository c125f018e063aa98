"""A stamp ties a record to its constraint, its row and the settings that it was written with.

Its hashes are of what the user wrote, never of anything compiled, so they are the same in every
release. Every release must be able to resume every version.
"""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, Self

from llamarail._cli.batch import version_1
from llamarail._cli.batch.fields import Fields
from llamarail._cli.batch.rows import Row
from llamarail._cli.files import exact_json

VERSIONS = ("1", "2")


@dataclass(frozen=True)
class Stamp:
    version: str
    constraint: str = ""
    row: str = ""
    # As `settings.spelled` gives them. Version 1 has none.
    settings: str = ""

    @classmethod
    def parse(cls, text: object) -> Self | None:
        if not isinstance(text, str):
            return None
        version, *parts = text.split(":", 3)
        return cls(version, *parts) if version.isdigit() and parts else None

    def __str__(self) -> str:
        return ":".join(filter(None, (self.version, self.constraint, self.row, self.settings)))


class Stamper:
    """Makes and checks the stamps of one constraint."""

    def __init__(self, identity: list[Any], fields: Fields) -> None:
        self.constraint = digest(identity)
        self._fields = fields

    def stamp(self, row: Row, settings: str) -> Stamp:
        return Stamp(VERSIONS[-1], self.constraint, _row_digest(row), settings)

    def fits(self, stamp: Stamp, row: Row, *, has_failed: bool) -> bool:
        """Whether a stamp is this row's, whatever its settings."""
        if stamp.constraint != self.constraint:
            return False
        if stamp.version == "1":
            readings = version_1.readings(row, self._fields, has_failed=has_failed)
            return any(stamp.row == digest(it, sort_keys=True) for it in readings)
        return stamp.row == _row_digest(row)


def digest(data: Any, *, sort_keys: bool = False) -> str:
    text = json.dumps(data, separators=(",", ":"), sort_keys=sort_keys)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _row_digest(row: Row) -> str:
    scanned = row.document.file if row.document else b""
    pictures = [it.digest.hex() for it in row.images] + [
        hashlib.sha256(scanned).hexdigest()
    ] * bool(scanned)
    return digest([exact_json.dumps(row.id), row.content, row.source, *pictures], sort_keys=True)
