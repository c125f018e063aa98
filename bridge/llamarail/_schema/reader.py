"""Reads a schema document into the normal form: references, constants and combinators."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from llamarail._errors import ConstraintError
from llamarail._grammar.limits import LimitError, spend
from llamarail._schema.algebra import intersect, subtract, undeclared, union
from llamarail._schema.formats import INTEGER_FORMATS
from llamarail._schema.keywords import (
    TYPE_KEYWORDS,
    read_constants,
    read_map,
    read_names,
    read_types,
)
from llamarail._schema.languages import Language, pattern_language
from llamarail._schema.references import Document, Place
from llamarail._schema.shapes import ANYTHING, EVERY_SHAPE, NEVER, Form, Object, Schema, Shape

_SINCE_2019 = {
    "dependentRequired",
    "dependentSchemas",
    "minContains",
    "maxContains",
    "unevaluatedItems",
    "unevaluatedProperties",
}
_SINCE_2020 = {"prefixItems", "$dynamicRef"}
# The keywords that each draft lacks.
_FOREIGN: dict[int | None, set[str]] = {
    4: {"const", "contains", "propertyNames", "if"} | _SINCE_2019 | _SINCE_2020,
    6: {"if"} | _SINCE_2019 | _SINCE_2020,
    7: _SINCE_2019 | _SINCE_2020,
    2019: {"dependencies"} | _SINCE_2020,
    2020: {"dependencies"},
    None: set(),
}
_ONLY_TYPE = {"type"}
_ITEM_KEYWORDS = {"items", "prefixItems", "additionalItems", "unevaluatedItems"}
_SCALAR_TYPES = ("string", "number", "integer", "boolean")


class Reader:
    """Gives each subschema of one document its `Schema`.

    A `foreign` keyword (one of another draft) and OpenAPI's integer formats are enforced as the
    author meant, though a validator ignores them. That allows fewer values, which is safe, but
    under a negation it would allow more. So whatever gets negated is read by a second reader,
    `draft_only`, which ignores them as a validator does.
    """

    def __init__(self, document: Document, is_draft_only: bool = False) -> None:
        self.is_draft_only = is_draft_only
        self.foreign = _FOREIGN[document.draft]
        self.document = document
        self._schemas: dict[object, Schema] = {}
        self._patterns: dict[str, Language | ConstraintError] = {}

    def schema(self, place: Place, name: str) -> Schema:
        followed = set()
        while isinstance(content := place.content, dict) and "$ref" in content:
            if not self.document.ignores_ref_siblings and len(KEYWORDS.intersection(content)) > 1:
                break
            if id(content) in followed:
                raise place.error("$ref", "leads back to itself with no value in between")
            followed.add(id(content))
            place = self.document.resolve(place, "$ref")
            spend(10)
            name = place.pointer.rpartition("/")[2] if place.pointer != "#" else name
        if isinstance(content, bool):
            return ANYTHING if content else NEVER
        if not isinstance(content, dict):
            raise ConstraintError(
                f"the schema at {place.pointer} must be an object or a boolean, not {content!r:.40}"
            )
        keywords = KEYWORDS.intersection(content)
        if not keywords:
            return ANYTHING
        key: object = (id(content), place.base, place.scope)
        if keywords == _ONLY_TYPE and content["type"] in _SCALAR_TYPES:
            key = content["type"]  # Most subschemas are one of these few, so read each once.
        if key not in self._schemas:
            self._schemas[key] = Schema(partial(self._read, place), name, place.pointer)
        return self._schemas[key]

    def child(self, place: Place, keyword: str, *steps: str | int) -> Schema:
        """The subschema under a keyword, named after its parent."""
        inner = self.document.child(place, keyword, *steps)
        parent = place.pointer.rpartition("/")[2].lstrip("#")
        role = "item" if keyword in _ITEM_KEYWORDS else "value"
        return self.schema(inner, f"{parent}-{role}".lstrip("-"))

    def properties(self, place: Place, declared: dict[str, Any]) -> dict[str, Schema]:
        """The subschema of each property, named after it."""
        found = {}
        for name, content in declared.items():
            # Most properties give only a scalar type, and `schema` caches those by its name.
            kind = content.get("type") if type(content) is dict else None
            known = (
                type(kind) is str
                and _KEYWORDS_BUT_TYPE.isdisjoint(content)
                and self._schemas.get(kind)
            )
            found[name] = known or self.schema(self.document.child(place, "properties", name), name)
        return found

    def each(self, place: Place, keyword: str) -> list[Schema]:
        if not isinstance(place.content[keyword], list | tuple):
            raise place.error(keyword, "must be a list of schemas")
        return [self.child(place, keyword, index) for index in range(len(place.content[keyword]))]

    def pattern(self, source: Any) -> Language:
        if not isinstance(source, str):
            raise ConstraintError(f"a pattern must be a string, not {source!r:.40}")
        if source not in self._patterns:
            try:
                self._patterns[source] = pattern_language(source)
            except ConstraintError as error:  # Cached too, as failing can take seconds.
                self._patterns[source] = error
        if isinstance(language := self._patterns[source], ConstraintError):
            raise language
        return language

    @cached_property
    def draft_only(self) -> "Reader":
        if self.is_draft_only or not self.document.mentions({*self.foreign, *INTEGER_FORMATS}):
            return self
        draft_only = Reader(self.document, is_draft_only=True)
        draft_only._patterns = self._patterns
        return draft_only

    def _read(self, place: Place) -> Form:
        if self.is_draft_only:
            place = place._replace(
                content={k: v for k, v in place.content.items() if k not in self.foreign}
            )
        spend(5)
        form = read_types(self, place)
        if _APPLICATORS.keys().isdisjoint(place.content):
            return form
        # The type's own keywords go first, since they rule out branches early. `intersect` puts
        # its left side's keys first, so to keep the document's order, keywords that stand before
        # `properties` join from the left, and the others from the right.
        keywords = list(place.content)
        middle = keywords.index("properties") if "properties" in keywords else 0
        for keyword in reversed(keywords[:middle]):
            form = self._apply(keyword, place, partial(intersect, right=form), form)
        for keyword in keywords[middle:]:
            form = self._apply(keyword, place, partial(intersect, form), form)
        return form

    def _apply(self, keyword: str, place: Place, within: "_Within", form: Form) -> Form:
        if keyword not in _APPLICATORS:
            return form
        try:
            return _APPLICATORS[keyword](self, place, keyword, within)
        except LimitError as error:
            raise error.at(f"{keyword} at {place.pointer}") from None

    def _enum(self, place: Place, keyword: str, within: "_Within") -> Form:
        values = [place.content["const"]] if keyword == "const" else place.content["enum"]
        if not isinstance(values, list | tuple):
            raise place.error("enum", "must be a list")
        return within(read_constants(list(values)))

    def _reference(self, place: Place, keyword: str, within: "_Within") -> Form:
        is_tracked = keyword == "$ref" or (keyword == "$dynamicRef" and keyword not in self.foreign)
        if not is_tracked and not self.document.has_one_scope():
            raise place.error(keyword, "is not supported across several $id resources; use $ref")
        return within(self.schema(self.document.resolve(place, keyword), "value").shapes)

    def _all_of(self, place: Place, keyword: str, within: "_Within") -> Form:
        form = EVERY_SHAPE
        for member in self.each(place, keyword):
            form = intersect(form, member.shapes)
            # Drop what the sibling keywords rule out, before it multiplies.
            if len(form) > len(EVERY_SHAPE):
                form = tuple(shape for shape in form if within((shape,)))
        return within(form)

    def _any_of(self, place: Place, keyword: str, within: "_Within") -> Form:
        return within(
            union(shape for branch in self.each(place, keyword) for shape in branch.shapes)
        )

    def _one_of(self, place: Place, keyword: str, within: "_Within") -> Form:
        draft_only_branches = self.draft_only.each(place, keyword)
        shapes: list[Shape] = []
        for index, branch in enumerate(self.each(place, keyword)):
            others = draft_only_branches[:index] + draft_only_branches[index + 1 :]
            removed = union(shape for other in others for shape in other.shapes)
            shapes += subtract(within(branch.shapes), removed)
        return union(shapes)

    def _not(self, place: Place, keyword: str, within: "_Within") -> Form:
        return subtract(within(EVERY_SHAPE), self.draft_only.child(place, "not").shapes)

    def _if(self, place: Place, keyword: str, within: "_Within") -> Form:
        then, otherwise = (
            self.child(place, name) if name in place.content else ANYTHING
            for name in ("then", "else")
        )
        if then is otherwise:
            return within(then.shapes)
        condition = self.draft_only.child(place, "if").shapes
        holds = intersect(undeclared(condition), then.shapes)
        return union([*within(holds), *subtract(within(otherwise.shapes), condition)])

    def _dependencies(self, place: Place, keyword: str, within: "_Within") -> Form:
        form = within(EVERY_SHAPE)
        for name, needs in read_map(place, keyword).items():
            present = (Object(required=(name,)),)
            if isinstance(needs, list | tuple):
                missing = [
                    Object({other: NEVER}, required=(name,))
                    for other in read_names(place, keyword, needs)
                    if other != name
                ]
                form = subtract(form, tuple(missing))
            else:
                dependent = intersect(present, self.child(place, keyword, name).shapes)
                form = union([*subtract(form, present), *intersect(form, dependent)])
        return form


# Intersects a form with all that has been read of the same schema so far.
_Within = Callable[[Form], Form]

_APPLICATORS: dict[str, Callable[[Reader, Place, str, _Within], Form]] = {
    "const": Reader._enum,
    "enum": Reader._enum,
    "$ref": Reader._reference,
    "$dynamicRef": Reader._reference,
    "$recursiveRef": Reader._reference,
    "allOf": Reader._all_of,
    "anyOf": Reader._any_of,
    "oneOf": Reader._one_of,
    "not": Reader._not,
    "if": Reader._if,
    "dependencies": Reader._dependencies,
    "dependentRequired": Reader._dependencies,
    "dependentSchemas": Reader._dependencies,
}
KEYWORDS = TYPE_KEYWORDS.union(_APPLICATORS)
_KEYWORDS_BUT_TYPE = KEYWORDS - _ONLY_TYPE
