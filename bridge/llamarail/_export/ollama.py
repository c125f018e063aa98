"""Lowers a constraint to a schema for Ollama's `format` field, as Ollama takes no GBNF."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from llamarail._errors import ConstraintError
from llamarail._export.ollama_patterns import Unsendable, ollama_pattern
from llamarail._export.ollama_replies import unquoted
from llamarail._grammar.limits import bounded_work
from llamarail._grammar.nodes import Expr

if TYPE_CHECKING:
    from llamarail._schema.compiler import CompiledSchema


@dataclass(frozen=True)
class OllamaFormat:
    schema: dict[str, Any]
    # What Ollama will let through, each with its place.
    unenforced: tuple[str, ...]
    # Turns a reply, or any prefix of one, into the text that `Constraint.parse` takes.
    decode: Callable[[str], str]


def ollama_format(grammar: Expr, schema: CompiledSchema | None) -> OllamaFormat:
    try:
        with bounded_work():
            return OllamaFormat(
                {"type": "string", "pattern": ollama_pattern(grammar)}, (), unquoted
            )
    except Unsendable as error:
        raise ConstraintError(f"this constraint cannot be sent to Ollama: {error}") from None
