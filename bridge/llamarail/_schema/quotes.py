"""What a schema's scalars may take from a source. `_grounding` supplies the source."""

from dataclasses import dataclass

from llamarail._grammar.counted_dfas import CountedDfas
from llamarail._schema.shapes import Number, Shape, String

# The kind of value in each of these languages. A source may spell such a value in its own way.
_KINDS = {
    **{name: name for name in ("date", "time", "datetime", "duration")},
    "date-time": "datetime",
    "decimal": "number",
    "fraction": "number",
}
# The kind of a pattern, which may match a value of any other kind.
ANY_KIND = "any"
UNQUOTABLE = (
    "is for a string, a number, a date, a time or a duration; in a list, put it on the items"
)


@dataclass(frozen=True, eq=False)
class Quotation:
    """The strings that a quote may be. `dfas` is set if lengths alone do not say which."""

    shape: String
    dfas: CountedDfas | None = None


def kind_of(shape: Shape) -> str:
    """The kind of value that a shape holds, or "" for one that is only ever copied as it is."""
    if type(shape) is Number:
        return "number"
    if type(shape) is not String:
        return ""
    names = [language.name for language in shape.matching]
    fallback = ANY_KIND if "pattern" in names and not shape.is_quote else ""
    return next((_KINDS[name] for name in names if name in _KINDS), fallback)


def is_quoted(shape: Shape) -> bool:
    return isinstance(shape, String | Number) and shape.is_quote
