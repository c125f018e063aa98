"""Walks the subschemas that a document uses, and passes over its data."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from llamarail._errors import ConstraintError
from llamarail._schema.references import Document, Place

REFERENCES = frozenset({"$ref", "$dynamicRef", "$recursiveRef"})
# The keywords that hold schemas by name, and those that hold one schema or a list of them.
MAPS = frozenset({"properties", "patternProperties", "dependencies", "dependentSchemas"})
_HOLDERS = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)
NESTING = REFERENCES | MAPS | _HOLDERS


class Subschemas:
    """Yields each subschema that is a dict once, before it looks inside, so it may be edited.

    References are followed wherever they lead, such as into OpenAPI's `components`. What is
    malformed is passed over, for the reader to refuse if it matters.
    """

    def __init__(
        self,
        document: Document,
        starts: Iterable[Place],
        skip: Callable[[dict[str, Any]], bool] = lambda schema: False,
    ) -> None:
        self._document = document
        self._places = [place for place in starts if isinstance(place.content, dict)]
        self._skip = skip
        # Where each reference so far leads, by its base URI and its text.
        self._targets: dict[tuple[str, str], Place | None] = {}

    def __iter__(self) -> Iterator[Place]:
        seen = set()
        for place in self._places:
            if id(schema := place.content) not in seen:
                seen.add(id(schema))
                yield place
                for keyword in schema:
                    if keyword in NESTING:
                        self._enter(place, keyword)

    def follow(self, place: Place, keyword: str) -> Place | None:
        """Where a reference leads, or None if it is broken."""
        reference = (place.base, str(place.content[keyword]))
        if reference not in self._targets:
            try:
                target = self._document.resolve(place, keyword)
            except ConstraintError:
                target = None
            self._targets[reference] = target
            if target and isinstance(target.content, dict):
                self._places.append(target)
        return self._targets[reference]

    def referenced(self) -> set[str]:
        """The pointers that a reference leads to or through."""
        pointers: set[str] = set()
        for target in filter(None, self._targets.values()):
            pointer = target.pointer
            while pointer and pointer not in pointers:
                pointers.add(pointer)
                pointer = pointer.rpartition("/")[0]
        return pointers

    def _enter(self, place: Place, keyword: str) -> None:
        value, child, skip = place.content[keyword], self._document.child, self._skip
        if keyword in REFERENCES:
            self.follow(place, keyword)
        elif type(value) is dict and keyword not in MAPS:
            if not skip(value):
                self._places.append(child(place, keyword))
        elif isinstance(value, dict | list):
            for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
                if type(inner) is dict and not skip(inner):
                    self._places.append(child(place, keyword, step))
