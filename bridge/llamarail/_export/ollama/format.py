"""Lowers a constraint to a schema for Ollama's `format` field, as Ollama takes no GBNF."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from llamarail._errors import ConstraintError
from llamarail._export.ollama.patterns import Unsendable, ollama_pattern
from llamarail._export.ollama.replies import respaced, unquoted
from llamarail._export.ollama.schemas import OllamaSchema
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


def ollama_format(grammar: Expr, schema: CompiledSchema | None) -> OllamaFormat:
    unexported = tuple(unexported_keywords(grammar))
    try:
        with bounded_work():
            return _json_format(schema) if schema else _text_format(grammar, unexported)
    except Unsendable as error:
        raise ConstraintError(f"this constraint cannot be sent to Ollama: {error}") from None


def _text_format(grammar: Expr, unenforced: tuple[str, ...]) -> OllamaFormat:
    schema = {"type": "string", "pattern": ollama_pattern(grammar)}
    return OllamaFormat(schema, unenforced, unquoted)


def _json_format(schema: CompiledSchema) -> OllamaFormat:
    lowered = OllamaSchema(schema)
    document, needed = lowered.document, lowered.grammar_size
    if needed > _MAX_BUFFER:
        raise Unsendable(f"its grammar could pass Ollama's limit of {_MAX_BUFFER:,} bytes")
    shortest = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
    missing = needed // _BUFFER_RATIO - len(shortest)
    if needed > _MIN_BUFFER and missing > 0:
        document["$comment"] = "Padding, for Ollama sizes a buffer by the schema.".ljust(missing)
    gap = " " if schema.whitespace == "spaced" else ""
    return OllamaFormat(document, tuple(lowered.unenforced), partial(respaced, gap=gap))
