"""Finds the keys and items that a schema evaluates, which `unevaluated*` then leaves alone."""

from collections.abc import Callable, Container, Iterator
from typing import Any

from llamarail._grammar.limits import spend
from llamarail._schema.references import Document, Place

# A keyword, and the name, pattern or index that it evaluates.
Claim = tuple[str, Any]
ALL: Claim = ("all", None)

_ALWAYS = ("$ref", "allOf")
_SOMETIMES = ("anyOf", "oneOf", "if", "then", "else", "dependentSchemas", "dependencies")
_DYNAMIC = ("$dynamicRef", "$recursiveRef")


def evaluated(
    document: Document, place: Place, keyword: str, foreign: Container[str]
) -> list[Claim] | None:
    """What is evaluated beside `keyword`, or None if that depends on the value."""
    claims_of = _CLAIMS[keyword]
    if keyword in foreign:  # The author has ignored the draft, so other drafts' keywords count.
        foreign = ()
    always = _ALWAYS if "$dynamicRef" in foreign else (*_ALWAYS, "$dynamicRef")
    # What these evaluate is not known.
    opaque = set(_DYNAMIC).difference(always)
    start = place._replace(content={k: v for k, v in place.content.items() if k != keyword})
    sure = dict.fromkeys(
        claim
        for content in _applied(document, start, always)
        for name, claim in claims_of(content)
        if name not in foreign and name != "contains"
    )
    is_fixed = ALL in sure or all(
        opaque.isdisjoint(content) and all(claim in sure for _, claim in claims_of(content))
        for content in _applied(document, start, always + _SOMETIMES)
    )
    return list(sure) if is_fixed else None


def _applied(document: Document, start: Place, keywords: tuple[str, ...]) -> list[dict[str, Any]]:
    """A schema, and those that the keywords apply to the same value."""
    places, seen = [start], set()
    for place in places:
        for keyword in keywords:
            for inner in _under(document, place, keyword) if keyword in place.content else ():
                spend(5)
                identity = id(inner.content), inner.base, inner.scope
                if isinstance(inner.content, dict) and identity not in seen:
                    seen.add(identity)
                    places.append(inner)
    return [place.content for place in places]


def _under(document: Document, place: Place, keyword: str) -> list[Place]:
    members = place.content[keyword]
    if keyword in ("$ref", "$dynamicRef"):
        return [document.resolve(place, keyword)]
    if isinstance(members, list | tuple):
        return [document.child(place, keyword, index) for index in range(len(members))]
    if isinstance(members, dict) and keyword.startswith("dependen"):
        return [document.child(place, keyword, name) for name in members]
    return [document.child(place, keyword)]


def _keys(content: dict[str, Any]) -> Iterator[tuple[str, Claim]]:
    for keyword in ("properties", "patternProperties"):
        if isinstance(names := content.get(keyword), dict):
            spend(len(names))
            yield from ((keyword, (keyword, name)) for name in names)
    for keyword in content.keys() & {"additionalProperties", "unevaluatedProperties"}:
        yield keyword, ALL


def _items(content: dict[str, Any]) -> Iterator[tuple[str, Claim]]:
    is_tuple = isinstance(content.get("items"), list)
    head, tail = ("items", "additionalItems") if is_tuple else ("prefixItems", "items")
    if isinstance(prefix := content.get(head), list | tuple):
        spend(len(prefix))
        yield from ((head, ("index", index)) for index in range(len(prefix)))
    for keyword in content.keys() & {tail, "unevaluatedItems"}:
        yield keyword, ALL
    if "contains" in content:
        yield "contains", ("contains", None)


_CLAIMS: dict[str, Callable[[dict[str, Any]], Iterator[tuple[str, Claim]]]] = {
    "unevaluatedProperties": _keys,
    "unevaluatedItems": _items,
}
