"""Tells where values that differ as JSON still differ once Pydantic has read them.

That is what `min_length` on a set or a dict needs. `1` and `true` are one item of a Python set, and
so are `"a"` and `"A"` under `to_lower`.
"""

from collections.abc import Callable

from llamarail._pydantic.forms import language, string_in
from llamarail._pydantic.sites import Core, Site
from llamarail._schema.shapes import ANYTHING, Bound, Number, Schema, String

_CONVERSIONS = ("strip_whitespace", "to_lower", "to_upper")
_MAX_EXACT_INTEGER = 2**53


def distinct_part(schema: Core, site: Site, resolve: Callable[[Core], Core]) -> Schema | None:
    """What to narrow a type to, so that distinct JSON values stay distinct, or None."""
    schema = resolve(schema)
    if schema["type"] == "uuid":
        return site.schema(string_in(language("lower-case", "[-0-9a-f]*")))
    if schema["type"] == "int" and site.is_key:
        return site.schema((String(excluded=("-0",)),))
    if schema["type"] == "float" and not site.is_key:
        return site.schema(
            (Number(low=Bound(-_MAX_EXACT_INTEGER), high=Bound(_MAX_EXACT_INTEGER)),)
        )
    if site.is_key and schema["type"] not in ("str", "date", "any"):
        return None
    return ANYTHING if _stays_distinct(schema, site, resolve) else None


def _stays_distinct(schema: Core, site: Site, resolve: Callable[[Core], Core]) -> bool:
    schema = resolve(schema)
    match schema["type"]:
        case "str":
            return not any(schema.get(how, site.config.get(f"str_{how}")) for how in _CONVERSIONS)
        case "literal" | "enum":
            members = schema.get("expected") or schema["members"]
            kinds = {type(getattr(member, "value", member)) for member in members}
            return not (bool in kinds and kinds & {int, float})
        case "nullable":
            return _stays_distinct(schema["schema"], site, resolve)
        case "tuple":
            # References are not followed, since a tuple may refer to itself.
            return all(
                _stays_distinct(part, site, lambda it: it) for part in schema["items_schema"]
            )
        case "union":
            choices = [each[0] if isinstance(each, tuple) else each for each in schema["choices"]]
            return all(
                each["type"] in ("str", "int") and _stays_distinct(each, site, resolve)
                for each in choices
            )
    return schema["type"] in ("int", "bool", "none", "date") or (
        schema["type"] == "any" and site.is_key
    )
