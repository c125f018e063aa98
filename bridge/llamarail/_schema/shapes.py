"""The normal form: a schema is a union of shapes, each of one JSON type.

`{"type": ["integer", "null"], "minimum": 0}` is `(Number(integer=True, low=Bound(0)), Null())`.

Shapes hold exact meanings, so they can be negated. Narrowing, such as capping a number's digits or
leaving out undeclared keys, waits until they are written.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from llamarail._errors import ConstraintError
from llamarail._schema.languages import Language

Rational = int | Fraction


class CycleError(ConstraintError):
    """A schema's shapes were asked for while they were being worked out."""


class Schema:
    """A set of JSON values. Its shapes are worked out on first use, so that recursion ends."""

    __slots__ = (
        "_compute",
        "_shapes",
        "conjunctions",
        "is_complement",
        "name",
        "negation",
        "pointer",
        "terms",
    )

    def __init__(
        self, compute: Callable[[], Form], name: str = "value", pointer: str = "#"
    ) -> None:
        self.name = name
        self.pointer = pointer
        # `algebra` keeps these, so that combining the same schemas gives the same object.
        self.terms: tuple[Schema, ...] = ()
        self.conjunctions: dict[tuple[Schema, ...], Schema] | None = None
        self.negation: Schema | None = None
        self.is_complement = False
        self._compute: Callable[[], Form] | None = compute
        self._shapes: Form | None = None

    @property
    def shapes(self) -> Form:
        if self._shapes is None:
            compute, self._compute = self._compute, None
            if compute is None:
                raise CycleError(
                    f"$ref at {self.pointer} leads back to itself with no value in between"
                )
            try:
                self._shapes = compute()
            except BaseException:
                self._compute = compute
                raise
        return self._shapes


ANYTHING = Schema(lambda: EVERY_SHAPE)
NEVER = Schema(tuple)
ANYTHING.negation, NEVER.negation = NEVER, ANYTHING


class Unenforced(NamedTuple):
    """A keyword that cannot be enforced. The shape that holds it is wider than was meant."""

    keyword: str
    pointer: str
    reason: str

    def __str__(self) -> str:
        return f"{self.keyword} at {self.pointer}"

    def refusal(self, way_out: str = "Remove it") -> ConstraintError:
        return ConstraintError(
            f"{self} cannot be enforced: {self.reason}. "
            f"{way_out}, or pass strict=False to check it on the finished value"
        )


class Null(NamedTuple):
    pass


class Boolean(NamedTuple):
    values: tuple[bool, ...] = (True, False)


class Bound(NamedTuple):
    value: Rational
    exclusive: bool = False


class Number(NamedTuple):
    integer: bool = False
    low: Bound | None = None
    high: Bound | None = None
    multiple_of: Rational | None = None
    not_multiple_of: tuple[Rational, ...] = ()
    values: tuple[int | float, ...] | None = None
    is_quote: bool = False


class String(NamedTuple):
    min: int = 0
    max: int | None = None
    # The value is in every language of `matching`, and in none of `avoiding`.
    matching: tuple[Language, ...] = ()
    avoiding: tuple[Language, ...] = ()
    values: tuple[str, ...] | None = None
    excluded: tuple[str, ...] = ()
    unenforced: tuple[Unenforced, ...] = ()
    is_quote: bool = False


class Contains(NamedTuple):
    """From `min` to `max` of the items from index `start` on are in `schema`."""

    schema: Schema
    min: int = 1
    max: int | None = None
    start: int = 0


class Array(NamedTuple):
    prefix: tuple[Schema, ...] = ()
    rest: Schema = ANYTHING
    min: int = 0
    max: int | None = None
    contains: tuple[Contains, ...] = ()
    # The pointer of the schema that asks for unique items, if one does.
    unique: str | None = None
    unenforced: tuple[Unenforced, ...] = ()
    # Whether Pydantic merges equal items, so that a repeat is valid but pointless.
    is_set: bool = False

    def item(self, index: int) -> Schema:
        return self.prefix[index] if index < len(self.prefix) else self.rest


class KeyRule(NamedTuple):
    """Each key in `keys` that is not among the object's `properties` has a value in `value`."""

    keys: Schema
    value: Schema
    # Whether such keys are written even without `extra_keys`, as for `patternProperties`.
    # `propertyNames` only limits keys, and asks for none.
    is_requested: bool = False


class Object(NamedTuple):
    # The whole schema of each known key's value. `rules` apply only to other keys.
    properties: Mapping[str, Schema] = {}
    # The names to write, in order, or None if the schema has no `properties` keyword.
    declared: Collection[str] | None = None
    required: Collection[str] = ()
    rules: tuple[KeyRule, ...] = ()
    min: int = 0
    max: int | None = None
    # Objects that the value must not be. They have only `properties`, `required` and `rules`.
    avoiding: tuple[Object, ...] = ()
    unenforced: tuple[Unenforced, ...] = ()

    @property
    def names(self) -> dict[str, None]:
        """The declared keys, and then any others that are required."""
        return dict.fromkeys([*(self.declared or ()), *self.required])


Shape = Null | Boolean | Number | String | Array | Object
Form = tuple[Shape, ...]

ANY_STRING, ANY_NUMBER, ANY_ARRAY, ANY_OBJECT = String(), Number(), Array(), Object()
ANY_INTEGER = Number(integer=True)
NO_OTHER_KEYS = KeyRule(ANYTHING, NEVER)
EVERY_SHAPE: Form = (ANY_OBJECT, ANY_ARRAY, ANY_STRING, ANY_NUMBER, Boolean(), Null())


def exact(value: int | float | Decimal | Fraction) -> Rational:
    """A float counts as its shortest decimal spelling, so 0.1 is 1/10."""
    if not isinstance(value, float):
        return Fraction(value) if isinstance(value, Decimal) else value
    return int(value) if value.is_integer() and abs(value) < 2**53 else Fraction(repr(value))


def without_null(shapes: Form) -> Form:
    return tuple(shape for shape in shapes if not isinstance(shape, Null))
