"""Refuses a constraint that does not suit its type, such as `max_length` on an int.

Pydantic accepts one when it builds the type, as on each branch of a union, and fails on validating.
"""

from llamarail._errors import ConstraintError
from llamarail._pydantic.sites import Core, Site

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
