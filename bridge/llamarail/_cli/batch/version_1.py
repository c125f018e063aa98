"""How the releases that wrote version 1 may have read a row, which is what their stamps hash."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from llamarail._cli.batch.fields import Fields
from llamarail._cli.batch.rows import Row


def readings(row: Row, fields: Fields, *, has_failed: bool) -> Iterator[list[Any]]:
    """Each is an id, a prompt and any source. They differed in which rows they could read."""
    yield _reading(row.id, row.content, row.source)
    if has_failed:
        yield _reading(row.number, row.raw)
        yield _reading(row.id, row.raw)
    with suppress(ValueError):
        cells = json.loads(json.dumps(row.cells))  # They read 1.10 as 1.1.
        yield _reading(row.id, fields.prompt_of(cells), fields.source_of(cells))


def _reading(row_id: Any, content: Any, source: str | None = None) -> list[Any]:
    return [row_id, content] if source is None else [row_id, content, source]
