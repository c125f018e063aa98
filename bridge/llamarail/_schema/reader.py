"""Reads a schema document, which is plain JSON data, into the normal form.

`Reader` follows references and applies the combinators. The functions after it read the keywords
that limit one JSON type into that type's shape.
"""

from collections.abc import Callable, Iterable, Set
from functools import cached_property, partial
from typing import Any

from llamarail._errors import ConstraintError
from llamarail._grammar.limits import LimitError, spend
from llamarail._schema.algebra import (
    both,
    intersect,
    meet,
    opposite,
    subtract,
    undeclared,
    union,
    value_at,
)
from llamarail._schema.formats import INTEGER_FORMATS, string_format
from llamarail._schema.languages import Language, pattern_language
from llamarail._schema.quotes import UNQUOTABLE, is_quoted
from llamarail._schema.references import Document, Place
from llamarail._schema.scalars import meet_all
from llamarail._schema.shapes import (
    ANY_ARRAY,
    ANY_INTEGER,
    ANY_NUMBER,
    ANY_OBJECT,
    ANY_STRING,
    ANYTHING,
    EVERY_SHAPE,
    NEVER,
    Array,
    Boolean,
    Bound,
    Contains,
    Form,
    KeyRule,
    Null,
    Number,
    Object,
    Rational,
    Schema,
    Shape,
    String,
    Unenforced,
    exact,
)
from llamarail._schema.subschemas import ALL, evaluated, item_keywords
from llamarail._schema.values import is_number, read_constants

NUMBER_LIMITS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_NUMBER = NUMBER_LIMITS | {"format", "x-quote"}
_STRING = {"minLength", "maxLength", "pattern", "format", "x-quote"}
_ARRAY = frozenset(
    {"items", "prefixItems", "minItems", "maxItems", "contains", "uniqueItems", "unevaluatedItems"}
)
_OBJECT = frozenset(
    {"properties", "required", "additionalProperties", "patternProperties", "propertyNames"}
    | {"minProperties", "maxProperties", "unevaluatedProperties"}
)
_TYPE_KEYWORDS = _OBJECT | _ARRAY | _STRING | _NUMBER | {"type"}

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
_ALL_TYPES = ["object", "array", "string", "number", "boolean", "null"]
_UNTRACKED = "what the keywords beside it evaluate depends on the value"

# Intersects a form with all that has been read of the same schema so far.
_Within = Callable[[Form], Form]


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
        if not isinstance(place.content[keyword], list):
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
        form = _read_types(self, place)
        if _APPLICATORS.keys().isdisjoint(place.content):
            return form
        # The type's own keywords go first, since they rule out branches early. `intersect` puts
        # its left side's keys first, so to keep the document's order, keywords that stand before
        # `properties` join from the left, and the others from the right.
        keywords = list(place.content)
        middle = keywords.index("properties") if "properties" in keywords else 0
        before, after = keywords[:middle], keywords[middle:]
        for keyword in filter(_APPLICATORS.__contains__, [*reversed(before), *after]):
            within = (
                partial(intersect, right=form) if keyword in before else partial(intersect, form)
            )
            try:
                form = _APPLICATORS[keyword](self, place, keyword, within)
            except LimitError as error:
                raise error.at(f"{keyword} at {place.pointer}") from None
        return form

    def _enum(self, place: Place, keyword: str, within: _Within) -> Form:
        values = [place.content["const"]] if keyword == "const" else place.content["enum"]
        if not isinstance(values, list):
            raise place.error("enum", "must be a list")
        return within(read_constants(values))

    def _reference(self, place: Place, keyword: str, within: _Within) -> Form:
        is_tracked = keyword == "$ref" or (keyword == "$dynamicRef" and keyword not in self.foreign)
        if not is_tracked and not self.document.has_one_scope():
            raise place.error(keyword, "is not supported across several $id resources; use $ref")
        return within(self.schema(self.document.resolve(place, keyword), "value").shapes)

    def _all_of(self, place: Place, keyword: str, within: _Within) -> Form:
        form = EVERY_SHAPE
        for member in self.each(place, keyword):
            form = intersect(form, member.shapes)
            # Drop what the sibling keywords rule out, before it multiplies.
            if len(form) > len(EVERY_SHAPE):
                form = tuple(shape for shape in form if within((shape,)))
        return within(form)

    def _any_of(self, place: Place, keyword: str, within: _Within) -> Form:
        return within(
            union(shape for branch in self.each(place, keyword) for shape in branch.shapes)
        )

    def _one_of(self, place: Place, keyword: str, within: _Within) -> Form:
        draft_only_branches = self.draft_only.each(place, keyword)
        shapes: list[Shape] = []
        for index, branch in enumerate(self.each(place, keyword)):
            others = draft_only_branches[:index] + draft_only_branches[index + 1 :]
            removed = union(shape for other in others for shape in other.shapes)
            shapes += subtract(within(branch.shapes), removed)
        return union(shapes)

    def _not(self, place: Place, keyword: str, within: _Within) -> Form:
        return subtract(within(EVERY_SHAPE), self.draft_only.child(place, "not").shapes)

    def _if(self, place: Place, keyword: str, within: _Within) -> Form:
        then, otherwise = (
            self.child(place, name) if name in place.content else ANYTHING
            for name in ("then", "else")
        )
        if then is otherwise:
            return within(then.shapes)
        condition = self.draft_only.child(place, "if").shapes
        holds = intersect(undeclared(condition), then.shapes)
        return union([*within(holds), *subtract(within(otherwise.shapes), condition)])

    def _dependencies(self, place: Place, keyword: str, within: _Within) -> Form:
        form = within(EVERY_SHAPE)
        for name, needs in _read_map(place, keyword).items():
            present = (Object(required=(name,)),)
            if isinstance(needs, list):
                missing = [
                    Object({other: NEVER}, required=(name,))
                    for other in _read_names(place, keyword, needs)
                    if other != name
                ]
                form = subtract(form, tuple(missing))
            else:
                dependent = intersect(present, self.child(place, keyword, name).shapes)
                form = union([*subtract(form, present), *intersect(form, dependent)])
        return form


def _read_types(reader: Reader, place: Place) -> Form:
    """The shapes that `type` and the keywords of each type allow."""
    if _TYPE_KEYWORDS.isdisjoint(place.content):
        return EVERY_SHAPE
    names = place.content.get("type", _ALL_TYPES)
    shapes = []
    for name in names if isinstance(names, list) else (names,):
        if not isinstance(name, str) or name not in _TYPES:
            raise place.error("type", f"names {name!r}, which is not a JSON type")
        keywords, unlimited, read = _TYPES[name]
        shape = unlimited if keywords.isdisjoint(place.content) else read(reader, place)
        if shape is not None:
            shapes.append(shape)
    if place.content.get("x-quote") and shapes and not any(map(is_quoted, shapes)):
        raise place.error("x-quote", UNQUOTABLE)
    return tuple(shapes)


def _read_number(reader: Reader, place: Place, unlimited: Number = ANY_NUMBER) -> Number | None:
    content = place.content
    limits = []
    for side, inclusive, exclusive in (
        ("low", "minimum", "exclusiveMinimum"),
        ("high", "maximum", "exclusiveMaximum"),
    ):
        bounds = []
        if inclusive in content:  # In draft 4 the exclusive keyword is a flag on this one.
            bounds.append(Bound(_rational(place, inclusive), content.get(exclusive) is True))
        if not isinstance(content.get(exclusive, False), bool):
            bounds.append(Bound(_rational(place, exclusive), True))
        limits += [Number(low=bound) if side == "low" else Number(high=bound) for bound in bounds]
    if "multipleOf" in content:
        if (step := _rational(place, "multipleOf")) <= 0:
            raise place.error("multipleOf", "must be above 0")
        limits.append(Number(multiple_of=step))
    if (span := INTEGER_FORMATS.get(_format(place))) and not reader.is_draft_only:
        limits.append(Number(unlimited.integer, Bound(span[0]), Bound(span[1])))
    if _flag(place, "x-quote"):
        limits.append(Number(is_quote=True))
    return meet_all(unlimited, *limits)


def _read_string(reader: Reader, place: Place) -> String:
    languages = []
    unenforced: tuple[Unenforced, ...] = ()
    if known := string_format(_format(place)):
        languages.append(known)
    if "pattern" in place.content:
        try:
            languages.append(reader.pattern(place.content["pattern"]))
        except ConstraintError as error:
            unenforced = (Unenforced("pattern", place.pointer, str(error)),)
    low, high = _count(place, "minLength") or 0, _count(place, "maxLength")
    return String(
        low, high, tuple(languages), unenforced=unenforced, is_quote=_flag(place, "x-quote")
    )


def _read_array(reader: Reader, place: Place) -> Shape | None:
    content = place.content
    head, tail = item_keywords(content)
    prefix = tuple(reader.each(place, head)) if head in content else ()
    rest = reader.child(place, tail) if tail in content else ANYTHING
    if "prefixItems" in content and head == "items":
        raise place.error("prefixItems", "stands beside a list in items; keep only one of them")
    if "prefixItems" in reader.foreign and tail == "items":  # Before 2020-12 it covers all items.
        prefix = tuple(both(item, rest) for item in prefix)
    contains = _read_contains(reader, place) if "contains" in content else ()
    unique = place.pointer if _flag(place, "uniqueItems") else None
    low, high = _count(place, "minItems") or 0, _count(place, "maxItems")
    shape = Array(prefix, rest, low, high, contains, unique)
    if content.get("unevaluatedItems", True) is True:
        return shape
    return meet(shape, _unevaluated_items(reader, place))


def _unevaluated_items(reader: Reader, place: Place) -> Array:
    claims = evaluated(reader.document, place, "unevaluatedItems", reader.foreign)
    if claims is None:
        return Array(unenforced=(Unenforced("unevaluatedItems", place.pointer, _UNTRACKED),))
    if ALL in claims:
        return ANY_ARRAY
    return Array((ANYTHING,) * len(claims), reader.child(place, "unevaluatedItems"))


def _read_contains(reader: Reader, place: Place) -> tuple[Contains, ...]:
    low, high = _count(place, "minContains"), _count(place, "maxContains")
    if low is None or "minContains" in reader.foreign:
        low = low or 1
    # `maxContains` must count every item that a validator would, so it takes the wider reading.
    wanted, counted = reader.child(place, "contains"), reader.draft_only.child(place, "contains")
    if high is None or wanted is counted:
        return (Contains(wanted, low, high),)
    return Contains(wanted, low), Contains(counted, 0, high)


def _read_object(reader: Reader, place: Place) -> Shape | None:
    content = place.content
    declared = _read_map(place, "properties")
    properties = reader.properties(place, declared)
    rules, unenforced = _pattern_rules(reader, place)
    if "propertyNames" in content:
        rules.append(KeyRule(opposite(reader.child(place, "propertyNames")), NEVER))
    if rules:
        limits = Object(rules=tuple(rules))
        properties = {
            name: both(value, value_at(limits, name)) for name, value in properties.items()
        }
    if "additionalProperties" in content:
        unmatched = _unmatched(reader, place, _read_map(place, "patternProperties"))
        rules.append(
            KeyRule(unmatched, reader.child(place, "additionalProperties"), is_requested=True)
        )
    shape = Object(
        properties,
        declared if "properties" in content else None,
        _read_names(place, "required", content.get("required", [])),
        tuple(rules),
        _count(place, "minProperties") or 0,
        _count(place, "maxProperties"),
        unenforced=tuple(unenforced),
    )
    if "unevaluatedProperties" not in content:
        return shape
    return meet(shape, _unevaluated_properties(reader, place))


def _unevaluated_properties(reader: Reader, place: Place) -> Object:
    value = reader.child(place, "unevaluatedProperties")
    claims = evaluated(reader.document, place, "unevaluatedProperties", reader.foreign)
    if claims is None and value is not ANYTHING:
        return Object(unenforced=(Unenforced("unevaluatedProperties", place.pointer, _UNTRACKED),))
    if ALL in (claims := claims or []):
        return ANY_OBJECT
    names = {name: ANYTHING for kind, name in claims if kind == "properties"}
    patterns = [name for kind, name in claims if kind == "patternProperties"]
    return Object(
        names, rules=(KeyRule(_unmatched(reader, place, patterns), value, is_requested=True),)
    )


def _pattern_rules(reader: Reader, place: Place) -> tuple[list[KeyRule], list[Unenforced]]:
    rules, unenforced = [], []
    for pattern in _read_map(place, "patternProperties"):
        try:
            keys = _matching(reader, place, pattern)
        except ConstraintError as error:
            unenforced.append(Unenforced("patternProperties", place.pointer, str(error)))
        else:
            value = reader.child(place, "patternProperties", pattern)
            rules.append(KeyRule(keys, value, is_requested=True))
    return rules, unenforced


def _unmatched(reader: Reader, place: Place, patterns: Iterable[str]) -> Schema:
    """The keys that surely match none of the patterns."""
    unmatched = ANYTHING
    for pattern in patterns:
        try:
            unmatched = both(unmatched, opposite(_matching(reader, place, pattern)))
        except ConstraintError:  # `_pattern_rules` reports the pattern.
            return NEVER
    return unmatched


def _matching(reader: Reader, place: Place, pattern: str) -> Schema:
    form = (String(matching=(reader.pattern(pattern),)),)
    return Schema(partial(tuple, form), "key", place.pointer)


def _read_names(place: Place, keyword: str, names: Any) -> dict[str, None]:
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise place.error(keyword, "must be a list of property names")
    return dict.fromkeys(names)


def _read_map(place: Place, keyword: str) -> dict[str, Any]:
    members = place.content.get(keyword, {})
    if not isinstance(members, dict):
        raise place.error(keyword, "must be an object")
    return members


def _rational(place: Place, keyword: str) -> Rational:
    value = place.content[keyword]
    if not is_number(value):
        raise place.error(keyword, f"must be a finite number, not {value!r}")
    return exact(value)


def _count(place: Place, keyword: str) -> int | None:
    if keyword not in place.content:
        return None
    value = place.content[keyword]
    if not is_number(value) or value < 0 or value != int(value):
        raise place.error(keyword, f"must be a whole number of 0 or more, not {value!r}")
    return int(value)


def _format(place: Place) -> str:
    name = place.content.get("format")
    return name if isinstance(name, str) else ""


def _flag(place: Place, keyword: str) -> bool:
    if not isinstance(value := place.content.get(keyword, False), bool):
        raise place.error(keyword, f"must be true or false, not {value!r}")
    return value


# Each type's keywords, its shape if there are none of those, and what reads them.
_TYPES: dict[str, tuple[Set[str], Shape, Any]] = {
    "object": (_OBJECT, ANY_OBJECT, _read_object),
    "array": (_ARRAY, ANY_ARRAY, _read_array),
    "string": (_STRING, ANY_STRING, _read_string),
    "number": (_NUMBER, ANY_NUMBER, _read_number),
    "integer": (_NUMBER, ANY_INTEGER, partial(_read_number, unlimited=ANY_INTEGER)),
    "boolean": (set(), Boolean(), None),
    "null": (set(), Null(), None),
}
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
KEYWORDS = _TYPE_KEYWORDS.union(_APPLICATORS)
_KEYWORDS_BUT_TYPE = KEYWORDS - _ONLY_TYPE
