"""Reads the keywords that a type declares, and refuses one that its validator cannot meet."""

from collections.abc import Iterable
from functools import cached_property, reduce

from llamarail._errors import ConstraintError
from llamarail._grammar.nodes import NOTHING
from llamarail._pydantic.differences import Difference
from llamarail._pydantic.sites import Json, Site
from llamarail._schema.algebra import both
from llamarail._schema.quotes import UNQUOTABLE, is_quoted
from llamarail._schema.reader import Reader
from llamarail._schema.references import Document
from llamarail._schema.shapes import ANYTHING, Schema
from llamarail._schema.writer import Writer

_FOR_NUMBERS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}


class Keywords:
    """`definitions` holds what they refer to."""

    def __init__(
        self, differences: list[Difference], definitions: Json, site: Site, extra_keys: bool
    ) -> None:
        self._differences = differences
        self._definitions = definitions
        self._site = site
        self._extra_keys = extra_keys

    @cached_property
    def schema(self) -> Schema:
        return self._read(each.schema for each in self._differences)

    def check_against(self, value: Schema) -> None:
        """`value` is what the validator accepts."""
        for each in self._differences:
            if self._site.is_key and each.keyword in _FOR_NUMBERS:
                raise self._refusal(each, "cannot be enforced, as a JSON key is a string")
            is_quote = each.keyword == "x-quote" and each.schema.get("x-quote")
            if is_quote and not any(map(is_quoted, both(value, self.schema).shapes)):
                raise self._refusal(each, UNQUOTABLE)
        if self._has_value(value, self._differences) or not self._has_value(value, []):
            return
        for count, each in enumerate(self._differences, 1):
            if not self._has_value(value, self._differences[:count]):
                raise self._refusal(each, "leaves the type no value. Change it, or remove it")

    def _has_value(self, value: Schema, differences: list[Difference]) -> bool:
        # A keyword on an optional property must leave that property a value, too.
        schemas = [*(it.schema for it in differences), *(it.has_path for it in differences)]
        writer = Writer("spaced", self._extra_keys, strict=False)
        return writer.write(both(value, self._read(schemas))) is not NOTHING

    def _read(self, schemas: Iterable[Json]) -> Schema:
        documents = (Document({"$defs": self._definitions} | each) for each in schemas)
        parts = (
            Reader(each).schema(each.root._replace(pointer=self._site.path), self._site.name)
            for each in documents
        )
        return reduce(both, parts, ANYTHING)

    def _refusal(self, difference: Difference, reason: str) -> ConstraintError:
        return ConstraintError(
            f"{difference.keyword} at {self._site.path}{difference.path} {reason}"
        )
