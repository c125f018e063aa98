"""Lists, sets, tuples and dicts."""

from contextlib import suppress
from dataclasses import replace

from llamarail._pydantic.forms import NO_OTHER_KEYS
from llamarail._pydantic.merging import distinct_part
from llamarail._pydantic.sites import Core, Site, Unfinished
from llamarail._pydantic.visitors import InnerTranslator
from llamarail._schema.algebra import both, opposite
from llamarail._schema.scalars import least
from llamarail._schema.shapes import (
    ANY_STRING,
    ANYTHING,
    EVERY_SHAPE,
    NEVER,
    Array,
    Boolean,
    KeyRule,
    Number,
    Object,
    Schema,
    String,
)
from llamarail._schema.values import finite_values

ANY: Core = {"type": "any"}


def sequence(translator: InnerTranslator, schema: Core, site: Site) -> Schema:
    kind = schema["type"]
    check_container(site, kind, is_hashable=kind in ("frozenset", "generator"))
    is_set = kind in ("set", "frozenset")
    item_type = schema.get("items_schema", ANY)
    items = translator.value(item_type, site.inside("[]", must_hash=is_set))
    array = Array((), items, *site.limits.plus(schema).lengths)
    # Pydantic merges a set's duplicates, which is an error only if too few items could be left.
    if is_set and array.min > 1:
        part = distinct_part(item_type, site.inside("[]"), translator.resolve)
        if part := ANYTHING if _are_few_and_distinct(items) else part:
            distinct = site.schema((array._replace(rest=both(items, part), unique=site.path),))
            if not translator.compile(distinct).relaxed:
                return distinct
        reason = "too few items are sure to differ once Pydantic has read them"
        site.relax("min_length", reason, "Use a list")
    return site.schema((array._replace(is_set=is_set),))


def _are_few_and_distinct(items: Schema) -> bool:
    with suppress(Unfinished):
        kinds = {type(shape) for shape in items.shapes}
        # JSON tells true from 1, but a Python set does not, inside a tuple or model either.
        may_merge = kinds >= {Boolean, Number} or kinds & {Array, Object}
        return not may_merge and finite_values([items]) is not None
    return False


def plain_tuple(translator: InnerTranslator, schema: Core, site: Site) -> Schema:
    parts = list(schema["items_schema"])
    low, high = site.limits.plus(schema).lengths
    variadic = schema.get("variadic_item_index")
    if variadic != len(parts) - 1:
        if variadic is not None:  # Write the variadic item once, so later ones have a fixed index.
            return _positions(translator, parts, site, max(low, len(parts)), high)
        return _positions(translator, parts, site, max(low, _count_required(parts, site)), high)
    rest = translator.value(parts.pop(), site.inside("[]", must_hash=site.must_hash))
    return site.schema((Array(_prefix(translator, parts, site), rest, max(low, len(parts)), high),))


def named_tuple(translator: InnerTranslator, fields: list[Core], site: Site) -> Schema:
    parts = [field["schema"] for field in fields]
    low, high = site.limits.lengths
    return _positions(translator, parts, site, max(low, _count_required(parts, site)), high)


def mapping(translator: InnerTranslator, schema: Core, site: Site) -> Schema:
    check_container(site, "dict", is_hashable=False)
    key_type = schema.get("keys_schema", ANY)
    keys = key_names(translator, key_type, site)
    values = translator.value(schema.get("values_schema", ANY), site.inside("[]"))
    low, high = site.limits.plus(schema).lengths
    if low > 1:
        # Keys that can be listed need no memory, so the exports can count them too.
        strings = [shape for shape in keys.shapes if type(shape) is String]
        if all(shape.values is not None for shape in strings):
            members = {name: values for shape in strings for name in shape.values or ()}
            return site.schema((Object(members, members, (), (NO_OTHER_KEYS,), low, high),))
        if part := distinct_part(key_type, _key_site(site), translator.resolve):
            keys = both(keys, part)
        else:
            reason = "keys that differ in JSON could be one key to Pydantic"
            site.relax("min_length", reason, "Use str, int, Literal or Enum keys")
            low = 1
    return site.schema((Object(rules=free_members(keys, values), min=low, max=high),))


def free_members(keys: Schema, values: Schema) -> tuple[KeyRule, ...]:
    """The rules that ask for undeclared keys of one type, with values of another."""
    wanted = KeyRule(ANYTHING, values, is_requested=True)
    if keys.shapes in (EVERY_SHAPE, (ANY_STRING,)):
        return (wanted,)
    return KeyRule(opposite(keys), NEVER), wanted


def key_names(translator: InnerTranslator, schema: Core, site: Site) -> Schema:
    return translator.value(schema, _key_site(site))


def _key_site(site: Site) -> Site:
    return replace(site.inside(" (its keys)", must_hash=True), is_key=True)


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
) -> Schema:
    prefix = _prefix(translator, parts, site)
    return site.schema((Array(prefix, min=low, max=least(high, len(prefix))),))


def _prefix(translator: InnerTranslator, parts: list[Core], site: Site) -> tuple[Schema, ...]:
    check_container(site, "tuple", is_hashable=True)
    return tuple(
        translator.value(part, site.inside(f"[{index}]", must_hash=site.must_hash))
        for index, part in enumerate(parts)
    )
