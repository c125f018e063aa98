"""Lists, sets, tuples and dicts."""

from contextlib import suppress
from dataclasses import replace

from llamarail._pydantic.numbers import MAX_EXACT_INTEGER
from llamarail._pydantic.sites import ANY, Core, Site, Unfinished, choices_of, parts_of
from llamarail._pydantic.strings import language
from llamarail._schema.algebra import both, opposite
from llamarail._schema.scalars import least
from llamarail._schema.shapes import (
    ANY_STRING,
    ANYTHING,
    EVERY_SHAPE,
    NEVER,
    NO_OTHER_KEYS,
    Array,
    Boolean,
    Bound,
    KeyRule,
    Number,
    Object,
    Schema,
    String,
)
from llamarail._schema.values import finite_values

_CONVERSIONS = ("strip_whitespace", "to_lower", "to_upper")


def sequence(schema: Core, site: Site) -> Schema:
    kind = schema["type"]
    check_container(site, kind, is_hashable=kind in ("frozenset", "generator"))
    is_set = kind in ("set", "frozenset")
    item_type = schema.get("items_schema", ANY)
    items = site.inside("[]", must_hash=is_set).translate(item_type)
    array = Array((), items, *site.limits.plus(schema).lengths)
    # Pydantic merges a set's duplicates, which is an error only if too few items could be left.
    if is_set and array.min > 1:
        are_few = _are_few_and_distinct(items)
        if part := ANYTHING if are_few else _distinct_part(item_type, site.inside("[]")):
            distinct = site.schema(array._replace(rest=both(items, part), unique=site.path))
            if not site.translation.compile(distinct).relaxed:
                return distinct
        reason = "too few items are sure to differ once Pydantic has read them"
        site.relax("min_length", reason, "Use a list")
    return site.schema(array._replace(is_set=is_set))


def plain_tuple(schema: Core, site: Site) -> Schema:
    check_container(site, "tuple", is_hashable=True)
    parts, variadic = list(schema["items_schema"]), schema.get("variadic_item_index")
    low, high = site.limits.plus(schema).lengths
    if variadic == len(parts) - 1:
        rest = site.inside("[]", must_hash=site.must_hash).translate(parts.pop())
    else:  # Any other variadic item is written once, so that later ones have a fixed index.
        rest, high = ANYTHING, least(high, len(parts))
    prefix = []
    for index, part in enumerate(parts):
        prefix.append(site.inside(f"[{index}]", must_hash=site.must_hash).translate(part))
        # In a tuple that is hashed every item is written, as a default may have no hash.
        if variadic is not None or site.must_hash or not has_default(part):
            low = max(low, index + 1)
    return site.schema(Array(tuple(prefix), rest, low, high))


def named_tuple(schema: Core, site: Site) -> Schema:
    return plain_tuple({"items_schema": [field["schema"] for field in schema["fields"]]}, site)


def mapping(schema: Core, site: Site) -> Schema:
    check_container(site, "dict", is_hashable=False)
    key_type = schema.get("keys_schema", ANY)
    keys = key_site(site).translate(key_type)
    values = site.inside("[]").translate(schema.get("values_schema", ANY))
    low, high = site.limits.plus(schema).lengths
    if low > 1:
        # Keys that can be listed need no memory, so the exports can count them too.
        strings = [shape for shape in keys.shapes if type(shape) is String]
        if all(shape.values is not None for shape in strings):
            members = {name: values for shape in strings for name in shape.values or ()}
            return site.schema(Object(members, members, (), (NO_OTHER_KEYS,), low, high))
        if part := _distinct_part(key_type, key_site(site)):
            keys = both(keys, part)
        else:
            reason = "keys that differ in JSON could be one key to Pydantic"
            site.relax("min_length", reason, "Use str, int, Literal or Enum keys")
            low = 1
    return site.schema(Object(rules=free_members(keys, values), min=low, max=high))


def free_members(keys: Schema, values: Schema) -> tuple[KeyRule, ...]:
    """The rules that ask for undeclared keys of one type, with values of another."""
    wanted = KeyRule(ANYTHING, values, is_requested=True)
    if keys.shapes in (EVERY_SHAPE, (ANY_STRING,)):
        return (wanted,)
    return KeyRule(opposite(keys), NEVER), wanted


def key_site(site: Site) -> Site:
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


def _are_few_and_distinct(items: Schema) -> bool:
    with suppress(Unfinished):
        kinds = {type(shape) for shape in items.shapes}
        # JSON tells true from 1, but a Python set does not, inside a tuple or model either.
        may_merge = kinds >= {Boolean, Number} or kinds & {Array, Object}
        return not may_merge and finite_values([items]) is not None
    return False


def _distinct_part(schema: Core, site: Site) -> Schema | None:
    """What to narrow a type to, so that distinct JSON values stay distinct, or None.

    That is what `min_length` on a set or a dict needs. `1` and `true` are one item of a Python set,
    and so are `"a"` and `"A"` under `to_lower`.
    """
    schema = site.translation.resolve(schema)
    if schema["type"] == "uuid":
        return site.string(language("lower-case", "[-0-9a-f]*"))
    if schema["type"] == "int" and site.is_key:
        return site.schema(String(excluded=("-0",)))
    if schema["type"] == "float" and not site.is_key:
        return site.schema(Number(low=Bound(-MAX_EXACT_INTEGER), high=Bound(MAX_EXACT_INTEGER)))
    if site.is_key and schema["type"] not in ("str", "date", "any"):
        return None
    return ANYTHING if _stays_distinct(schema, site) else None


def _stays_distinct(schema: Core, site: Site) -> bool:
    match schema["type"]:
        case "str":
            return not any(schema.get(how, site.config.get(f"str_{how}")) for how in _CONVERSIONS)
        case "literal" | "enum":
            members = schema.get("expected") or schema["members"]
            kinds = {type(getattr(member, "value", member)) for member in members}
            return not (bool in kinds and kinds & {int, float})
        case "nullable":
            return _stays_distinct(site.translation.resolve(schema["schema"]), site)
        case "tuple":
            # A tuple may refer to itself, so no reference inside one is followed.
            if any("schema_ref" in part for part in parts_of(schema)):
                return False
            return all(_stays_distinct(part, site) for part in schema["items_schema"])
        case "union":
            return all(
                each["type"] in ("str", "int") and _stays_distinct(each, site)
                for each in choices_of(schema)
            )
    return schema["type"] in ("int", "bool", "none", "date") or (
        schema["type"] == "any" and site.is_key
    )
