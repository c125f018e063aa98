"""Compiles a schema, from a document or from its shapes, into a grammar."""

from dataclasses import dataclass, replace
from typing import Any

from llamarail._errors import ConstraintError
from llamarail._grammar.limits import bounded_work
from llamarail._grammar.nodes import NOTHING, Expr
from llamarail._schema.algebra import both
from llamarail._schema.mistakes import unwritable_properties
from llamarail._schema.reader import Reader
from llamarail._schema.references import Document
from llamarail._schema.shapes import Schema
from llamarail._schema.spelling import KeyOrder, Whitespace
from llamarail._schema.writer import Writer


@dataclass(frozen=True)
class CompiledSchema:
    grammar: Expr
    root: Schema
    relaxed: tuple[str, ...]
    whitespace: Whitespace
    extra_keys: bool
    # False where the grammar is known to hold no quote.
    may_quote: bool = True
    # A warning for each declared property that can never be written.
    unwritable: tuple[str, ...] = ()

    def within(self, other: Schema) -> "CompiledSchema":
        """The values that another schema has too. Raises `ConstraintError` if there are none."""
        writer = Writer(self.whitespace, self.extra_keys, strict=False)
        with bounded_work():
            # The first operand remembers the intersection, and this one may live for long.
            return compile_shapes(both(other, self.root), writer)


def compile_schema(
    document: Any,
    *,
    whitespace: Whitespace,
    extra_keys: bool,
    strict: bool,
    key_order: KeyOrder = "declared",
) -> CompiledSchema:
    """The caller must not change `document` afterwards, as parts of it are read on demand."""
    writer = Writer(whitespace, extra_keys, strict, key_order)
    with bounded_work():
        places = Document(document)
        title = document.get("title") if isinstance(document, dict) else None
        root = Reader(places).schema(places.root, title if isinstance(title, str) else "json")
        compiled = compile_shapes(root, writer)
        if not writer.has_empty_member:
            return compiled
        return replace(compiled, unwritable=tuple(unwritable_properties(places, writer.written)))


def compile_shapes(root: Schema, writer: Writer) -> CompiledSchema:
    """All of it is written now, so that every error comes now and no mask waits for Python."""
    grammar = writer.write(root)
    if grammar is NOTHING:
        inner = [pointer for pointer in writer.empty_pointers if pointer != root.pointer]
        hint = f"; nothing can be written for {inner[0]}" if inner else ""
        if writer.maybe_satisfiable:
            pointer = writer.maybe_satisfiable[0]
            hint += f"; if {pointer} needs several undeclared keys, declare them"
        raise ConstraintError(f"no value satisfies the schema at {root.pointer}{hint}")
    relaxed = tuple(dict.fromkeys(map(str, writer.unenforced)))
    return CompiledSchema(
        grammar, root, relaxed, writer.whitespace, writer.extra_keys, writer.strings.has_quotes
    )
