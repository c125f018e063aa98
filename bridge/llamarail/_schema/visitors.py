"""What arrays and objects need from `Writer`. It imports them, so they cannot import it."""

from typing import Protocol

from llamarail._grammar.nodes import Expr, Need
from llamarail._schema.shapes import Schema, Unenforced
from llamarail._schema.spelling import KeyOrder, Punctuation
from llamarail._schema.strings import StringWriter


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
