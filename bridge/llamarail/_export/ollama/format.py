"""Lowers a constraint to a schema for Ollama's `format` field, as Ollama takes no GBNF."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from llamarail._errors import ConstraintError
from llamarail._export.ollama.patterns import Unsendable, ollama_pattern
from llamarail._export.ollama.replies import after_key, respaced, unquoted
from llamarail._export.ollama.schemas import OllamaSchema, TextsFor
from llamarail._grammar.limits import bounded_work
from llamarail._grammar.memoryless import unexported_keywords
from llamarail._grammar.nodes import Expr
from llamarail._schema.compiler import CompiledSchema

# Ollama converts a schema into a buffer of four times its size, within these bounds. A longer
# grammar is cut off, which crashes the model's runner.
_BUFFER_RATIO = 4
_MIN_BUFFER, _MAX_BUFFER = 2**15, 2**20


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
    return OllamaFormat(document, inner.unenforced, lambda reply: inner.decode(after_key(reply)))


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
