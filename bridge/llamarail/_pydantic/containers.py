"""Lists, sets, tuples and dicts."""

from dataclasses import replace

from llamarail._pydantic.documents import counts
from llamarail._pydantic.merging import distinctness_keywords
from llamarail._pydantic.sites import Core, Json, Site
from llamarail._pydantic.visitors import InnerTranslator
from llamarail._schema.finite import finite_values
from llamarail._schema.keywords import IS_SET
from llamarail._schema.scalars import least
from llamarail._schema.shapes import Array, Boolean, Number, Object, String

ANY: Core = {"type": "any"}


def sequence(translator: InnerTranslator, schema: Core, site: Site) -> Json:
    kind = schema["type"]
    check_container(site, kind, is_hashable=kind in ("frozenset", "generator"))
    is_set = kind in ("set", "frozenset")
    items = translator.value(schema.get("items_schema", ANY), site.inside("[]", must_hash=is_set))
    low, high = site.limits.plus(schema).lengths
    document = {"type": "array", "items": items, **counts("Items", low, high)}
    if not is_set:
        return document
    # Pydantic merges a set's duplicates, which is an error only if too few items could be left.
    if low > 1:
        root = translator.compile(items).root
        # JSON tells true from 1, but a Python set does not, inside a tuple or model either.
        kinds = {type(shape) for shape in root.shapes}
        may_merge = kinds >= {Boolean, Number} or kinds & {Array, Object}
        narrowing = distinctness_keywords(
            schema.get("items_schema", ANY), site.inside("[]"), translator.resolve
        )
        if not may_merge and finite_values([root]) is not None:
            narrowing = {}
        if narrowing is not None:
            distinct = {**document, "items": _narrowed(items, narrowing), "uniqueItems": True}
            if not translator.compile(distinct).relaxed:
                return distinct
        reason = "too few items are sure to differ once Pydantic has read them"
        site.relax("min_length", reason, "Use a list")
    return {**document, IS_SET: True}


def plain_tuple(translator: InnerTranslator, schema: Core, site: Site) -> Json:
    parts = list(schema["items_schema"])
    low, high = site.limits.plus(schema).lengths
    variadic = schema.get("variadic_item_index")
    if variadic != len(parts) - 1:
        if variadic is not None:  # Write the variadic item once, so later ones have a fixed index.
            return _positions(translator, parts, site, max(low, len(parts)), high)
        return _positions(translator, parts, site, max(low, _count_required(parts, site)), high)
    rest = translator.value(parts.pop(), site.inside("[]", must_hash=site.must_hash))
    document = _positions(translator, parts, site, max(low, len(parts)), high)
    del document["maxItems"]
    return {**document, "items": rest, **counts("Items", 0, high)}


def named_tuple(translator: InnerTranslator, fields: list[Core], site: Site) -> Json:
    parts = [field["schema"] for field in fields]
    low, high = site.limits.lengths
    return _positions(translator, parts, site, max(low, _count_required(parts, site)), high)


def mapping(translator: InnerTranslator, schema: Core, site: Site) -> Json:
    check_container(site, "dict", is_hashable=False)
    keys = key_names(translator, schema.get("keys_schema", ANY), site)
    values = translator.value(schema.get("values_schema", ANY), site.inside("[]"))
    low, high = site.limits.plus(schema).lengths
    if low > 1:
        # Keys that can be listed need no memory, so the exports can count them too.
        shapes = [shape for shape in translator.compile(keys).root.shapes if type(shape) is String]
        if all(shape.values is not None for shape in shapes):
            properties = {name: values for shape in shapes for name in shape.values or ()}
            closed = {"type": "object", "properties": properties, "additionalProperties": False}
            return closed | counts("Properties", low, high)
        key_site = replace(site.inside(" (its keys)"), is_key=True)
        narrowing = distinctness_keywords(
            schema.get("keys_schema", ANY), key_site, translator.resolve
        )
        if narrowing is not None:
            return _map(_narrowed(keys, narrowing), values) | counts("Properties", low, high)
        reason = "keys that differ in JSON could be one key to Pydantic"
        site.relax("min_length", reason, "Use str, int, Literal or Enum keys")
    return _map(keys, values) | counts("Properties", min(low, 1), high)


def _map(keys: Json, values: Json) -> Json:
    document = {"type": "object", "additionalProperties": values}
    if keys not in ({}, {"type": "string"}):
        document["propertyNames"] = keys
    return document


def _narrowed(document: Json, keywords: Json) -> Json:
    return {"allOf": [document, keywords]} if keywords else document


def key_names(translator: InnerTranslator, schema: Core, site: Site) -> Json:
    inside = site.inside(" (its keys)", must_hash=True)
    return translator.value(schema, replace(inside, is_key=True))


def check_container(site: Site, name: str, *, is_hashable: bool) -> None:
    if site.is_key:
        raise site.unwritable(f"a JSON key is a string, never a {name}", "Use a list of pairs")
    if not is_hashable:
        refuse_if_hashed(site, name)


def refuse_if_hashed(site: Site, name: str) -> None:
    """For an unhashable type: raise if the site is a set's item or a dict's key."""
    if site.must_hash:
        raise site.unwritable(
            f"a set's items and a dict's keys must be hashable, and a {name} is not",
            "Use a list, or make them frozen models or tuples",
        )


def has_default(schema: Core) -> bool:
    """`OnErrorOmit` also makes a schema of type "default", but one with no default value."""
    return schema["type"] == "default" and ("default" in schema or "default_factory" in schema)


def _count_required(parts: list[Core], site: Site) -> int:
    """How many leading items to require: all if the tuple is hashed, as a default may not be."""
    is_required = (site.must_hash or not has_default(part) for part in parts)
    return max((n + 1 for n, required in enumerate(is_required) if required), default=0)


def _positions(
    translator: InnerTranslator, parts: list[Core], site: Site, low: int, high: int | None
) -> Json:
    check_container(site, "tuple", is_hashable=True)
    items = [
        translator.value(part, site.inside(f"[{index}]", must_hash=site.must_hash))
        for index, part in enumerate(parts)
    ]
    return {"type": "array", "prefixItems": items, **counts("Items", low, least(high, len(items)))}
