"""Refuses a constraint that does not suit its type, such as `max_length` on an int.

Pydantic accepts one when it builds the type, as on each branch of a union, and fails on validating.
"""

from typing import Any

from pydantic_core import SchemaError, SchemaValidator, ValidationError

from llamarail._errors import ConstraintError
from llamarail._grammar.nodes import EMPTY
from llamarail._grammar.samples import samples
from llamarail._pydantic.sites import Core, Site, Unfinished
from llamarail._schema.shapes import Schema, Shape
from llamarail._schema.writer import Writer

_NUMBERS = {"int", "float", "decimal", "fraction"}
_MOMENTS = {"date", "time", "datetime"}
_UNORDERED = {"none", "bool", "complex", "uuid"}
_CLASSES = {"model", "dataclass"}
_COMPOSITE = {
    *("list", "deque", "tuple", "named-tuple", "set", "frozenset", "generator"),
    *("dict", "ordered-dict", "counter", "typed-dict", "url", "multi-host-url", *_CLASSES),
}
_WITHOUT_LENGTH = _NUMBERS | _MOMENTS | _UNORDERED | {"timedelta"}
_WITHOUT_RANGE = _UNORDERED | _COMPOSITE | {"str", "bytes"}


def check_limits_apply(schema: Core, site: Site) -> None:
    for length in (*site.limits.all("min_length"), *site.limits.all("max_length")):
        if not isinstance(length, int | float) or length < 0 or length % 1:
            message = f"a length at {site.path} must be a whole number of 0 or more, not {length!r}"
            raise ConstraintError(message)
    if site.is_converted:
        return
    kind = schema["type"]
    is_sized = (
        hasattr(schema["cls"], "__len__") if kind in _CLASSES else kind not in _WITHOUT_LENGTH
    )
    check_measurable(
        site, kind, is_sized=is_sized, is_text=kind not in _WITHOUT_LENGTH | _COMPOSITE
    )
    if kind in _MOMENTS and site.limits.all("multiple_of"):
        raise site.unwritable(f"a {kind} is no multiple of anything", "Remove multiple_of")
    has_length = site.limits.lengths != (0, None) or site.limits.all("pattern")
    has_range = any(site.limits.bounds()) or site.limits.all("multiple_of")
    if (has_range and kind in _WITHOUT_RANGE) or (kind == "any" and (has_length or has_range)):
        site.relax("a constraint", f"it is not known for a value of type {kind}")


def check_measurable(site: Site, name: str, *, is_sized: bool, is_text: bool) -> None:
    if site.limits.lengths != (0, None) and not is_sized:
        raise site.unwritable(f"a value of type {name} has no length", "Remove the limit")
    if site.limits.needs_text and not is_text:
        raise site.unwritable(
            f"a value of type {name} takes no pattern or other string constraint", "Remove it"
        )


def without_unsuited_shapes(value: Schema, schema: Any, site: Site) -> Schema:
    """Tries a constraint that Pydantic stacks on a type, on a sample of each of that type's shapes.

    `decimal_places` on a float, or `pattern` on a `SecretStr`, is a `TypeError` for every value.
    """

    def fault_of(shape: Shape) -> Exception | None:
        grammar = Writer("compact", extra_keys=False, strict=False).write(site.schema((shape,)))
        for text in samples(grammar, 1, EMPTY):
            try:
                validator.validate_json(text)
            except ValidationError:
                pass
            except TypeError as error:
                return error
        return None

    try:
        validator = SchemaValidator(schema)
        faults = list(map(fault_of, value.shapes))
    except (SchemaError, Unfinished):  # It refers to a type that is defined elsewhere.
        return value
    if faults and all(faults):
        raise ConstraintError(
            f"a constraint at {site.path} does not suit its type, so Pydantic would refuse every "
            f"value ({faults[0]}). Remove it, or use a type that it applies to"
        )
    kept = tuple(shape for shape, fault in zip(value.shapes, faults, strict=True) if not fault)
    return site.schema(kept) if any(faults) else value
