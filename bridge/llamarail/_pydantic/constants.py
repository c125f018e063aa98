"""Literals, enums, booleans and None."""

import json
from enum import Enum
from typing import Any

from pydantic_core import SchemaValidator, ValidationError, core_schema

from llamarail._pydantic import strings
from llamarail._pydantic.forms import string_in
from llamarail._pydantic.sites import Core, Site
from llamarail._schema.algebra import intersect
from llamarail._schema.shapes import EVERY_SHAPE, Boolean, Form, Null, String
from llamarail._schema.values import read_constants


def listed(schema: Core, site: Site) -> Form:
    """A literal or an enum. Pydantic's rules for JSON are irregular, so each value is tried."""
    members = schema["members"] if schema["type"] == "enum" else schema["expected"]
    within = (member for member in members if _is_within_limits(member, site))
    values = [member.value if isinstance(member, Enum) else member for member in within]
    values = [value for value in values if isinstance(value, str | int | float | None)]
    if site.is_key:
        values = [value if isinstance(value, str) else json.dumps(value) for value in values]
    probed: Any = schema
    validator = SchemaValidator(core_schema.dict_schema(probed) if site.is_key else probed)

    def is_accepted(value: Any) -> bool:
        try:
            validator.validate_json(json.dumps({value: 0} if site.is_key else value))
        except ValidationError:
            return False
        return True

    if accepted := list(filter(is_accepted, values)):
        patterns = list(strings.patterns(schema, site))
        return intersect(
            string_in(*patterns) if patterns else EVERY_SHAPE, read_constants(accepted)
        )
    raise site.unwritable(
        f"Pydantic accepts none of {list(members)!r:.80} from JSON{' keys' * site.is_key}",
        "Use strings, or an enum that derives from str or int",
    )


def _is_within_limits(member: Any, site: Site) -> bool:
    low, high = site.limits.lengths
    try:
        return (
            (not low or len(member) >= low)
            and (high is None or len(member) <= high)
            and all(member % step == 0 for step in site.limits.all("multiple_of"))
            and all(
                (member > bound if inward > 0 else member < bound)
                or (member == bound and not exclusive)
                for bound, inward, exclusive in site.limits.bounds()
            )
        )
    except TypeError:
        return site.is_converted


def boolean(schema: Core, site: Site) -> Form:
    return (String(values=("true", "false")) if site.is_key else Boolean(),)


def null(schema: Core, site: Site) -> Form:
    if site.is_key:
        raise site.unwritable("a JSON key is never None", "Use another type of key")
    return (Null(),)
