"""A stamp ties a record to its constraint, its row and the settings that it was written with.

Its hashes are of what the user wrote, never of anything compiled, so they are the same in every
release. Every release must be able to resume every version. Each setting has a short hash of its
own, so that a refusal can name it and no text is given away.
"""

import hashlib
import json
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from llamarail._cli import exact_json
from llamarail._cli.batch.fields import Fields
from llamarail._cli.batch.rows import Row
from llamarail._learning.learned import contents_of
from llamarail._model_files import fingerprint, projector_named
from llamarail._tasks.settings import Options, Settings

VERSIONS = ("1", "2")
MODEL = "model"


@dataclass(frozen=True)
class Stamp:
    version: str
    constraint: str = ""
    row: str = ""
    # Such as "model=439083f3,system=fecef222". Version 1 has none.
    settings: str = ""

    @classmethod
    def of(cls, constraint: str, row: Row, hashes: Mapping[str, str]) -> Self:
        settings = ",".join(f"{name}={hashes[name]}" for name in sorted(hashes))
        return cls(VERSIONS[-1], constraint, _row_digest(row), settings)

    @classmethod
    def parse(cls, text: object) -> Self | None:
        if not isinstance(text, str):
            return None
        version, *parts = text.split(":", 3)
        return cls(version, *parts) if version.isdigit() and parts else None

    def __str__(self) -> str:
        return ":".join(filter(None, (self.version, self.constraint, self.row, self.settings)))

    def fits(self, row: Row, fields: Fields, *, has_failed: bool) -> bool:
        """Whether it is this row's, whatever its constraint and its settings."""
        if self.version != "1":
            return self.row == _row_digest(row)
        readings = _version_1_readings(row, fields, has_failed)
        return any(self.row == digest(it, sort_keys=True) for it in readings)


def option_hashes(arguments: Namespace, options: Options) -> dict[str, str]:
    """By flag, those that are not at their defaults."""
    settings = Settings(**options)
    # A budget changes an answer only by closing it. Otherwise the row fails.
    closes = settings.on_limit == "close"
    # The defaults are spelled out, so that a stamp keeps its meaning if the library's change.
    values_and_defaults: dict[str, tuple[object, object]] = {
        "system": (arguments.system, None),
        "instruction": (settings.instruction or None, None),
        "examples": (list(settings.examples), []),
        "learned": (settings.learned and contents_of(settings.learned).as_data(), None),
        "locale": (settings.locale, None),
        "temperature": (settings.temperature, 0),
        "top-k": (settings.top_k, 40),
        "top-p": (settings.top_p, 0.95),
        "min-p": (settings.min_p, 0.05),
        "repeat-penalty": (settings.repeat_penalty, 1),
        "seed": (settings.seed, None),
        "no-describe": (not settings.describe, False),
        "thinking": (settings.thinks, False),
        "thinking-budget": (settings.thinking_budget, None),
        "thinking-end": (settings.thinking_end, None),
        "mmproj": (arguments.mmproj and fingerprint(projector_named(arguments.mmproj)), None),
        "engine": (arguments.engine or "masks", "masks"),
        "on-limit": (settings.on_limit, "raise"),
        "max-tokens": (settings.max_tokens if closes else None, None),
        "context": (arguments.context if closes else None, None),
    }
    return {
        flag: short_hash(value)
        for flag, (value, default) in values_and_defaults.items()
        if value != default
    }


def differences(recorded: Iterable[str], hashes: Mapping[str, str]) -> list[str]:
    """The settings in which some stamps differ from these. A model that is unknown is in none."""
    names = set()
    for text in filter(None, recorded):
        earlier = dict(part.partition("=")[::2] for part in text.split(","))
        names |= {name for name, _ in earlier.items() ^ hashes.items()}
    model = ["the model"] if MODEL in names and MODEL in hashes else []
    return [*model, *(f"--{name}" for name in sorted(names - {MODEL}))]


def digest(data: Any, *, sort_keys: bool = False) -> str:
    text = json.dumps(data, separators=(",", ":"), sort_keys=sort_keys)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def short_hash(value: object) -> str:
    return digest(value, sort_keys=True)[:8]


def _row_digest(row: Row) -> str:
    pictures = [image.digest.hex() for image in row.images]
    if row.document and row.document.file:  # It has scans.
        pictures.append(hashlib.sha256(row.document.file).hexdigest())
    return digest([exact_json.dumps(row.id), row.content, row.source, *pictures], sort_keys=True)


def _version_1_readings(row: Row, fields: Fields, has_failed: bool) -> Iterator[list[Any]]:
    """The releases that wrote it hashed an id, a prompt and any source, but read rows unalike."""

    def reading(content: Any, source: str | None) -> list[Any]:
        return [row.id, content] if source is None else [row.id, content, source]

    yield reading(row.content, row.source)
    if has_failed:
        yield from ([row.number, row.raw], [row.id, row.raw])
    with suppress(ValueError):
        cells = json.loads(json.dumps(row.cells))  # They read 1.10 as 1.1.
        yield reading(fields.prompt_of(cells), fields.source_of(cells))
