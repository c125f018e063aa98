"""Walks the subschemas that a document uses, and passes over its data.

`subschemas` visits them all. `evaluated` visits those that apply to one value, to find the keys and
items that `unevaluatedProperties` and `unevaluatedItems` leave alone.
"""

from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

from llamarail._errors import ConstraintError
from llamarail._grammar.limits import spend
from llamarail._schema.references import MAPS, Document, Place

Json = dict[str, Any]

_DYNAMIC = frozenset({"$dynamicRef", "$recursiveRef"})
_REFERENCES = _DYNAMIC | {"$ref"}
# The keywords that apply a schema to the same value: always, or depending on that value.
_ALWAYS = ("$ref", "allOf")
_SOMETIMES = ("anyOf", "oneOf", "if", "then", "else", "dependentSchemas", "dependencies")
NESTING = frozenset(
    {*_REFERENCES, *MAPS, *_ALWAYS, *_SOMETIMES, "not"}
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)

# A keyword, and the name, pattern or index that it evaluates.
_Claim = tuple[str, Any]
ALL: _Claim = ("all", None)


def _skip_none(schema: Json) -> bool:
    return False


def subschemas(
    document: Document, starts: Iterable[Place], skip: Callable[[Json], bool] = _skip_none
) -> Iterator[Place]:
    """Each subschema that is a dict, once. It may be edited before the walk looks inside it.

    References are followed wherever they lead, such as into OpenAPI's `components`. What is
    malformed is passed over, for the reader to refuse if it matters.
    """
    places, seen = list(starts), set()
    for place in places:
        if type(schema := place.content) is not dict or id(schema) in seen:
            continue
        seen.add(id(schema))
        yield place
        for keyword in filter(NESTING.__contains__, schema):
            if keyword not in _REFERENCES:
                places += _under(document, place, keyword, skip)
            elif target := follow(document, place, keyword):
                places.append(target)


def follow(document: Document, place: Place, keyword: str) -> Place | None:
    """Where a reference leads, or None if it is broken."""
    try:
        return document.resolve(place, keyword)
    except ConstraintError:
        return None


def _under(
    document: Document, place: Place, keyword: str, skip: Callable[[Json], bool] = _skip_none
) -> Iterator[Place]:
    """The dicts that a keyword holds: one, a list of them or a map."""
    value = place.content[keyword]
    if type(value) is dict and keyword not in MAPS:
        if not skip(value):
            yield document.child(place, keyword)
    elif type(value) is dict or type(value) is list:
        for step, inner in value.items() if type(value) is dict else enumerate(value):
            if type(inner) is dict and not skip(inner):
                yield document.child(place, keyword, step)


def item_keywords(schema: Json) -> tuple[str, str]:
    """The keywords for an array's first items and for the rest. 2020-12 renamed both."""
    is_old = isinstance(schema.get("items"), list)
    return ("items", "additionalItems") if is_old else ("prefixItems", "items")


def evaluated(
    document: Document, place: Place, keyword: str, foreign: Container[str]
) -> list[_Claim] | None:
    """What is evaluated beside `keyword`, or None if that depends on the value."""
    claims_of = _item_claims if keyword == "unevaluatedItems" else _key_claims
    if keyword in foreign:  # The author has ignored the draft, so other drafts' keywords count.
        foreign = ()
    always = _ALWAYS if "$dynamicRef" in foreign else (*_ALWAYS, "$dynamicRef")
    # What these evaluate is not known.
    opaque = _DYNAMIC.difference(always)
    start = place._replace(content={k: v for k, v in place.content.items() if k != keyword})
    sure = dict.fromkeys(
        claim
        for schema in _applied(document, start, always)
        for name, claim in claims_of(schema)
        if name not in foreign and name != "contains"
    )
    is_fixed = ALL in sure or all(
        opaque.isdisjoint(schema) and all(claim in sure for _, claim in claims_of(schema))
        for schema in _applied(document, start, always + _SOMETIMES)
    )
    return list(sure) if is_fixed else None


def _applied(document: Document, start: Place, keywords: tuple[str, ...]) -> Iterator[Json]:
    """A schema, and those that the keywords apply to the same value."""
    places, seen = [start], set()
    for place in places:
        spend(5)
        identity = id(place.content), place.base, place.scope
        if not isinstance(place.content, dict) or identity in seen:
            continue
        seen.add(identity)
        yield place.content
        for keyword in filter(place.content.__contains__, keywords):
            if keyword in _REFERENCES:
                places.append(document.resolve(place, keyword))
            else:
                places += _under(document, place, keyword)


def _key_claims(schema: Json) -> Iterator[tuple[str, _Claim]]:
    for keyword in ("properties", "patternProperties"):
        if isinstance(names := schema.get(keyword), dict):
            spend(len(names))
            yield from ((keyword, (keyword, name)) for name in names)
    for keyword in schema.keys() & {"additionalProperties", "unevaluatedProperties"}:
        yield keyword, ALL


def _item_claims(schema: Json) -> Iterator[tuple[str, _Claim]]:
    head, tail = item_keywords(schema)
    if isinstance(prefix := schema.get(head), list):
        spend(len(prefix))
        yield from ((head, ("index", index)) for index in range(len(prefix)))
    for keyword in schema.keys() & {tail, "unevaluatedItems"}:
        yield keyword, ALL
    if "contains" in schema:
        yield "contains", ("contains", None)
