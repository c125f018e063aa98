"""What the module for one JSON type needs from the recursive reader and writer that call it."""

from typing import Any, Protocol

from llamarail._grammar.nodes import Expr, Need
from llamarail._schema.languages import Language
from llamarail._schema.references import Document, Place
from llamarail._schema.shapes import Schema, Unenforced
from llamarail._schema.spelling import KeyOrder, Punctuation
from llamarail._schema.strings import StringWriter


class SubschemaReader(Protocol):
    document: Document
    is_draft_only: bool
    # The keywords that the document's draft lacks.
    foreign: set[str]

    @property
    def draft_only(self) -> "SubschemaReader": ...
    def child(self, place: Place, keyword: str, *steps: str | int) -> Schema: ...
    def each(self, place: Place, keyword: str) -> list[Schema]: ...
    def properties(self, place: Place, declared: dict[str, Any]) -> dict[str, Schema]: ...
    def pattern(self, source: Any) -> Language: ...


class ValueWriter(Protocol):
    marks: Punctuation
    strings: StringWriter
    extra_keys: bool
    key_order: KeyOrder
    maybe_satisfiable: list[str]
    has_empty_member: bool

    def value(self, schema: Schema) -> Expr: ...
    def report(self, unmet: Unenforced) -> None: ...
    def need(self, keyword: str, pointer: str, spare_bytes: int) -> Need: ...
