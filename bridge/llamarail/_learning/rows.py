"""Labelled rows: checked against their constraint, and told apart from their duplicates."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import sha256
from statistics import mode
from typing import Any, NamedTuple

from llamarail._chat.examples import as_data, read_answer
from llamarail._chat.messages import (
    Message,
    Prompt,
    first_turn,
    images_in,
    quotable_text,
    read_messages,
)
from llamarail._compiled import Compiled
from llamarail._documents.document import Pages, as_pages, is_document
from llamarail._errors import LlamarailError, warn
from llamarail._learning.scoring import facts_of, folded
from llamarail._schema.algebra import value_at
from llamarail._schema.instances import leaves_of
from llamarail._schema.shapes import ANYTHING, Form, Null, Object


@dataclass(frozen=True)
class Labelled:
    """A prompt with its right answer, as JSON data. It is also what a learned task stores."""

    prompt: str | list[Message]
    label: Any
    # What its quotes come from, if not the prompt.
    source: str | None = None

    @property
    def text(self) -> str:
        return quotable_text(read_messages(self.prompt))


@dataclass(frozen=True)
class Scanned(Labelled):
    """Its prompt has all of a file's scans at once. A learned task stores only that."""

    document: Pages = field(kw_only=True)


@dataclass(frozen=True)
class Row:
    """A labelled row that a constraint has taken."""

    given: Labelled
    # Its place among those that were given, from 0.
    number: int
    # The label as the model would write it, and the data of the value that this stands for.
    written: str
    expected: Any
    # False if the text lacks one of the label's quotes.
    is_reachable: bool = True
    # Whether it is answered as `extract` would, however short it is.
    is_document: bool = False


class LabelError(LlamarailError, ValueError):
    """A labelled row cannot be used."""

    def __init__(self, number: int, cause: object) -> None:
        super().__init__(f"rows[{number}] cannot be used: {cause}")


def labelled(pairs: Iterable[tuple[Any, str | None]]) -> list[Labelled]:
    """From pairs of a prompt and a value, each with its source."""
    rows: list[Labelled] = []
    for number, (pair, source) in enumerate(pairs):
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise TypeError(f"rows[{number}] must be a pair of a prompt and a value")
        try:
            document = as_pages(pair[0]) if is_document(pair) else None
            given = document.as_prompt() if document else pair[0]
            messages = read_messages(given)
            row = given if isinstance(given, str) else messages, as_data(pair[1]), source
            if document and document.scans and source is None:
                rows.append(Scanned(*row, document=document))
            else:
                rows.append(Labelled(*row))
        except (TypeError, ValueError) as error:
            raise LabelError(number, error) from error
    return rows


def checked(given: list[Labelled], constraint: Compiled[Any]) -> list[Row]:
    if not given:
        raise ValueError("there are no labelled rows")
    rows = [checked_row(row, number, constraint) for number, row in enumerate(given)]
    warn_of_unreachable(rows)
    return rows


def checked_row(row: Labelled, number: int, constraint: Compiled[Any]) -> Row:
    sources = [row.text if row.source is None else row.source]
    if constraint.needs_source:
        # A label whose quotes the text lacks is read from a source that has them too.
        leaves = leaves_of(json.dumps(row.label), ANYTHING)
        sources.append("\n".join([sources[0], *(leaf.text for leaf in leaves)]))
    for source in sources:
        try:
            written, value = read_answer(row.label, constraint, source)
        except (TypeError, ValueError, LlamarailError) as error:
            fault = error
        else:
            return Row(row, number, written, as_data(value), source is sources[0])
    raise LabelError(number, fault) from fault


def warn_of_unreachable(rows: list[Row]) -> None:
    if beyond := [row.number for row in rows if not row.is_reachable]:
        warn(
            f"{len(beyond):,} of {len(rows):,} labels, first that of row {beyond[0] + 1}, have a "
            "quote that their text lacks, so no answer can match them exactly"
        )


def example_of(row: Labelled, constraint: Compiled[Any]) -> tuple[Prompt, Any]:
    """A row as `examples` takes it. It shows null for what is absent, or a model fills all in."""
    messages, schema = read_messages(row.prompt), constraint.schema
    label = _with_nulls(row.label, schema.root.shapes) if schema else row.label
    return messages[first_turn(messages) :], label


def _with_nulls(data: Any, shapes: Form) -> Any:
    objects = [shape for shape in shapes if isinstance(shape, Object)]
    if not isinstance(data, dict) or len(objects) != 1:
        return data
    members = {key: value_at(objects[0], key).shapes for key in objects[0].declared or ()}
    nulls = {key: None for key, form in members.items() if Null() in form}
    return nulls | {key: _with_nulls(it, members.get(key, ())) for key, it in data.items()}


def words_of(prompt: Prompt) -> str:
    """What duplicates share. The system text is left out, as a classifier does not read it."""
    messages = [it for it in read_messages(prompt) if it["role"] != "system"]
    text = " ".join(it["content"] for it in messages)
    # Not the digest of the file: a saved task holds only the picture that was made of it.
    pictures = (sha256(it.encode()).hexdigest() for it in images_in(messages))
    return " ".join([folded(text) or text, *pictures])


class Group(NamedTuple):
    """The rows that have one text."""

    # The first of those with the commonest label.
    chosen: Row
    size: int
    is_disputed: bool


def grouped(rows: list[Row], constraint: Compiled[Any]) -> list[Group]:
    by_text: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_text[words_of(row.given.prompt)].append(row)
    groups = []
    for twins in by_text.values():
        labels = [frozenset(facts_of(row.expected, constraint).items()) for row in twins]
        groups.append(Group(twins[labels.index(mode(labels))], len(twins), len(set(labels)) > 1))
    return groups
