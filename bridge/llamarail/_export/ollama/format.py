"""Lowers a constraint to a schema for Ollama's `format` field, and decodes the reply.

Ollama takes no GBNF, so any text travels as a JSON string. A decoder takes any prefix of a reply,
and gives a prefix of what the whole reply gives.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from llamarail._errors import ConstraintError
from llamarail._export.ollama.patterns import Unsendable, ollama_pattern
from llamarail._export.ollama.schemas import OllamaSchema, TextsFor
from llamarail._grammar.limits import bounded_work
from llamarail._grammar.memoryless import unexported_keywords
from llamarail._grammar.nodes import Expr
from llamarail._schema.compiler import CompiledSchema

# Ollama converts a schema into a buffer of four times its size, within these bounds. A longer
# grammar is cut off, which crashes the model's runner.
_BUFFER_RATIO = 4
_MIN_BUFFER, _MAX_BUFFER = 2**15, 2**20

# The complete characters of a string. The first half of a surrogate pair waits for the second.
_CHARACTERS = (
    r'(?:[^"\\]+|\\["\\/bfnrt]'
    r"|\\u(?![dD][89abAB])[0-9a-fA-F]{4}"
    r"|\\u[dD][89abAB][0-9a-fA-F]{2}(?:\\u[dD][c-fC-F][0-9a-fA-F]{2}|(?=[^\\]|\\[^u]|\\u.{4})))*+"
)
_STRING_START = re.compile(rf'\s*"({_CHARACTERS})')
# A string, or a gap with the punctuation before it.
_PIECE = re.compile(rf'"({_CHARACTERS})(?:(")|.*)|([,:])[ \t\r\n]*|[ \t\r\n]+', re.DOTALL)


@dataclass(frozen=True)
class OllamaFormat:
    schema: dict[str, Any]
    # What Ollama will let through, each with its place.
    unenforced: tuple[str, ...]
    # Turns a reply, or any prefix of one, into the text that `Constraint.parse` takes.
    decode: Callable[[str], str]


def ollama_format(
    grammar: Expr, schema: CompiledSchema | None, texts_for: TextsFor, key: str | None = None
) -> OllamaFormat:
    """With a `key`, the value stands under it in an object, whose closing brace `decode` leaves."""
    unexported = tuple(unexported_keywords(grammar))
    try:
        with bounded_work(counts_all=True):
            if schema:
                lowered = _json_format(schema, texts_for)
            else:
                document = {"type": "string", "pattern": ollama_pattern(grammar)}
                lowered = OllamaFormat(document, unexported, unquoted)
    except Unsendable as error:
        raise ConstraintError(f"this constraint cannot be sent to Ollama: {error}") from None
    return lowered if key is None else _under(key, lowered)


def _under(key: str, inner: OllamaFormat) -> OllamaFormat:
    value = dict(inner.schema)
    outermost: dict[str, Any] = {it: value.pop(it) for it in ("$defs", "$comment") if it in value}
    document = {"type": "object", "properties": {key: value}, "required": [key], **outermost}
    return OllamaFormat(document, inner.unenforced, lambda reply: inner.decode(_after_key(reply)))


def _json_format(schema: CompiledSchema, texts_for: TextsFor) -> OllamaFormat:
    lowered = OllamaSchema(schema, texts_for)
    document, needed = lowered.document, lowered.grammar_size
    if needed > _MAX_BUFFER:
        raise Unsendable(f"its grammar could pass Ollama's limit of {_MAX_BUFFER:,} bytes")
    shortest = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
    missing = needed // _BUFFER_RATIO - len(shortest)
    if needed > _MIN_BUFFER and missing > 0:
        document["$comment"] = "Padding, for Ollama sizes a buffer by the schema.".ljust(missing)
    gap = " " if schema.whitespace == "spaced" else ""
    return OllamaFormat(document, tuple(lowered.unenforced), partial(respaced, gap=gap))


def _after_key(reply: str) -> str:
    """What follows the first key of an object. Any other reply is left as it is."""
    return reply.partition(":")[2].lstrip() if reply.lstrip().startswith("{") else reply


def unquoted(reply: str) -> str:
    """The text inside a JSON string."""
    found = _STRING_START.match(reply)
    return _decoded(found[1]) if found else ""


def respaced(reply: str, gap: str) -> str:
    """JSON with `gap` after each comma and colon, no other whitespace and the usual escapes."""

    def respell(piece: re.Match[str]) -> str:
        characters, closing, punctuation = piece.groups()
        if characters is not None:
            return json.dumps(_decoded(characters), ensure_ascii=False)[:-1] + (closing or "")
        return punctuation + gap if punctuation else ""

    return _PIECE.sub(respell, reply)


def _decoded(characters: str) -> str:
    text: str = json.loads(f'"{characters}"', strict=False)
    return text
