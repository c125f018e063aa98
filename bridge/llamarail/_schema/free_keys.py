"""Writes the members of an object whose keys are not known in advance.

The key rules split all strings into regions. With `patternProperties` for `^a` and for `z$`, there
are four: the keys that match both, only the first, only the second, and neither. A member is a key
from one region, with a value that meets every rule which covers that region.
"""

from collections.abc import Iterable
from typing import NamedTuple

from llamarail._grammar.limits import spend
from llamarail._grammar.nodes import NOTHING, Expr, Need, alt, distinct, rule, seq
from llamarail._grammar.samples import is_inexhaustible
from llamarail._schema import algebra
from llamarail._schema.algebra import both, opposite
from llamarail._schema.shapes import (
    ANY_STRING,
    ANYTHING,
    NEVER,
    Form,
    KeyRule,
    Object,
    Schema,
    String,
)
from llamarail._schema.strings import any_key_but
from llamarail._schema.values import distinct_members
from llamarail._schema.visitors import ValueWriter


class _Region(NamedTuple):
    """Keys that every rule treats alike, and the value that they take."""

    keys: Form
    value: Schema
    is_requested: bool


_ANY_KEY = (ANY_STRING,)
_OPEN_REGION, _CLOSED_REGION = (_Region(_ANY_KEY, ANYTHING, it) for it in (True, False))


class FreeKeys:
    def __init__(
        self, writer: ValueWriter, shape: Object, known: Iterable[str], is_open: bool
    ) -> None:
        self._writer = writer
        self._known = tuple(known)
        regions = [_OPEN_REGION if is_open else _CLOSED_REGION]
        if not is_open and not any(key_rule.is_requested for key_rule in shape.rules):
            regions = []
        # The rules that forbid go first, as they can only make the regions fewer.
        for key_rule in sorted(shape.rules, key=lambda key_rule: key_rule.value is not NEVER):
            if key_rule.value is not ANYTHING or not is_open:
                regions = [part for region in regions for part in self._split(region, key_rule)]
        self.regions = [region for region in regions if region.is_requested]

    def member(self, need: Need | None, breaking: Iterable[Object] = ()) -> Expr:
        """One member, after the key's opening quote, that breaks a rule of each given object.

        With a `need`, its key differs from the earlier free ones.
        """
        parts = [(self._keys(it), self._after_key(it)) for it in self._breaking(breaking)]
        if not parts:
            return NOTHING
        if need is not None:
            if any(NOTHING not in rest and is_inexhaustible(keys) for keys, rest in parts):
                need = Need(need.keyword, need.is_strict, need.spare_bytes, can_run_out=False)
            parts = [(distinct(keys, need, is_key=True), rest) for keys, rest in parts]
        options = [seq(keys, *rest) for keys, rest in parts]
        return rule("member", options[0] if len(options) == 1 else alt(*options))

    def distinct_members(self, count: int, breaking: Iterable[Object] = ()) -> list[str]:
        """The texts of up to `count` such members, with keys that differ."""
        members = [seq(self._keys(it), *self._after_key(it)) for it in self._breaking(breaking)]
        return distinct_members(members, count, self._writer.marks.gap)

    def never_run_out(self, breaking: Iterable[Object]) -> bool:
        return any(
            is_inexhaustible(self._keys(region)) and NOTHING not in self._after_key(region)
            for region in self._breaking(breaking)
        )

    def _breaking(self, breaking: Iterable[Object]) -> list[_Region]:
        """The parts of the regions in which a member breaks a rule of every given object."""
        regions = self.regions
        for avoided in breaking:
            regions = [
                part
                for key_rule in avoided.rules
                for region in regions
                for part in self._inside(region, KeyRule(key_rule.keys, opposite(key_rule.value)))
            ]
        return regions

    def _split(self, region: _Region, key_rule: KeyRule) -> list[_Region]:
        if key_rule.keys is ANYTHING:
            return self._inside(region, key_rule)
        outside = self._possible(algebra.intersect(region.keys, opposite(key_rule.keys).shapes))
        return self._inside(region, key_rule) + [region._replace(keys=outside)] * bool(outside)

    def _inside(self, region: _Region, key_rule: KeyRule) -> list[_Region]:
        spend(10)
        value = both(region.value, key_rule.value)
        if value is NEVER:
            return []
        keys = region.keys
        if key_rule.keys is not ANYTHING:
            keys = self._possible(algebra.intersect(keys, key_rule.keys.shapes))
        return [_Region(keys, value, region.is_requested or key_rule.is_requested)] if keys else []

    def _possible(self, keys: Form) -> Form:
        strings = [self._writer.strings.simplified(key) for key in keys if type(key) is String]
        return tuple(dict.fromkeys(key for key in strings if key is not None))

    def _after_key(self, region: _Region) -> tuple[Expr, ...]:
        marks = self._writer.marks
        return marks.colon, self._writer.value(region.value), marks.gap

    def _keys(self, region: _Region) -> Expr:
        writer = self._writer
        if region.keys is _ANY_KEY and self._known:
            return any_key_but(self._known)
        options = []
        for key in algebra.intersect(region.keys, (String(excluded=self._known),)):
            if type(key) is String:
                options.append(writer.strings.after_quote(key))
                for unmet in key.unenforced:
                    writer.report(unmet)
        return alt(*options)
