"""Choices: among values, as literals, enums, booleans and None are, and among types."""

import json
from collections.abc import Iterable
from dataclasses import replace
from enum import Enum
from typing import Any

from pydantic_core import SchemaValidator, ValidationError, core_schema

from llamarail._pydantic.objects import alias_paths
from llamarail._pydantic.sites import Core, Site, Unwritable, choices_of
from llamarail._pydantic.strings import patterns
from llamarail._schema.algebra import intersect, union
from llamarail._schema.shapes import EVERY_SHAPE, Boolean, Form, Null, Schema, String
from llamarail._schema.values import read_constants


def listed(schema: Core, site: Site) -> Schema:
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
        languages = tuple(patterns(schema, site))
        matching = (String(matching=languages),) if languages else EVERY_SHAPE
        return site.schema(*intersect(matching, read_constants(accepted)))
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


def boolean(schema: Core, site: Site) -> Schema:
    return site.schema(String(values=("true", "false")) if site.is_key else Boolean())


def null(schema: Core, site: Site) -> Schema:
    if site.is_key:
        raise site.unwritable("a JSON key is never None", "Use another type of key")
    return site.schema(Null())


def nullable(schema: Core, site: Site) -> Schema:
    # An outer constraint would be applied to None too, and fail.
    none = [] if site.limits.pairs else [{"type": "none"}]
    return _either([schema["schema"], *none], site)


def plain_union(schema: Core, site: Site) -> Schema:
    return _either(choices_of(schema), site)


def tagged_union(schema: Core, site: Site) -> Schema:
    picker = schema["discriminator"]
    tags = [None] if callable(picker) else [path[0] for path in alias_paths(picker)]
    return _either(choices_of(schema), replace(site, tags=(*site.tags, *tags)))


def _either(choices: Iterable[Core], site: Site) -> Schema:
    options, failures = [], []
    for choice in choices:
        try:
            options.append(site.translate(choice))
        except Unwritable as failure:
            failures.append(failure)
    if failures and not options:
        raise failures[0]

    def shapes() -> Form:
        form = union(shape for option in options for shape in option.shapes)
        # Branches often read the same strings, as those of a `Path` do.
        return tuple({it if type(it) is String else id(it): it for it in form}.values())

    # It is lazy, since an option may be a type that is still being translated.
    return options[0] if len(options) == 1 else Schema(shapes, site.name, site.path)
