"""Places in a schema document, and the references between them. Nothing is ever fetched.

The `referencing` package does not give the JSON pointer of a reference's target, which errors name.
It also takes three times as long, and needs a compiled package that an export-only install lacks.
"""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from llamarail._errors import ConstraintError
from llamarail._grammar.limits import spend

_LONG_POINTER = 500
_DATA_KEYWORDS = frozenset({"const", "default", "enum", "examples"})
# The keywords that apply schemas by name, and those that only keep them.
MAPS = frozenset({"properties", "patternProperties", "dependencies", "dependentSchemas"})
DEFINITIONS = frozenset({"$defs", "definitions"})
_MAP_KEYWORDS = MAPS | DEFINITIONS


class Place(NamedTuple):
    """A part of the document, its JSON pointer, and the URI that references in it start from."""

    content: Any
    pointer: str
    base: str
    # Where dynamic anchors make it matter: the resources entered on the way here, outermost first.
    scope: tuple[str, ...] = ()

    def error(self, keyword: str, cause: str) -> ConstraintError:
        return ConstraintError(f"{keyword} at {self.pointer} {cause}")


class Document:
    def __init__(self, content: Any) -> None:
        dialect = content.get("$schema") if isinstance(content, dict) else None
        self.draft = _draft_of(dialect) if isinstance(dialect, str) else None
        self.ignores_ref_siblings = self.draft is not None and self.draft <= 7
        self._id_keyword = "id" if self.draft == 4 else "$id"
        self.root = Place(content, "#", self._base_in(content, ""))
        # Where each reference so far leads, by its base URI and its text.
        self._targets: dict[tuple[str, str], Place] = {}

    def child(self, place: Place, *steps: str | int) -> Place:
        content, pointer, base, scope = place
        for step in steps:
            content = content[step]
            if type(step) is str and ("/" in step or "~" in step):
                step = step.replace("~", "~0").replace("/", "~1")
            pointer = f"{pointer}/{step}"
        if len(pointer) > _LONG_POINTER:  # Every place holds a copy of all the keys above it.
            spend(len(pointer) // 50)
        if isinstance(content, dict) and self._id_keyword in content:
            base = self._base_in(content, base)
            scope = self._entering(scope, base)
        return Place(content, pointer, base, scope)

    def resolve(self, place: Place, keyword: str) -> Place:
        """Where a reference leads. A dynamic one takes the outermost anchor of its name."""
        target = self._static_target(place, keyword)
        if keyword == "$dynamicRef":
            name = _split(place.base, place.content[keyword])[1]
            if _has_dynamic_anchor(target, name):
                candidates = (
                    self._named.get((uri, name)) for uri in (self.root.base, *place.scope)
                )
                target = next(
                    (it for it in candidates if it and _has_dynamic_anchor(it, name)), target
                )
        scope = self._entering(place.scope, target.base)
        return target if scope == target.scope else target._replace(scope=scope)

    def _entering(self, scope: tuple[str, ...], base: str) -> tuple[str, ...]:
        if base == self.root.base or base in scope or not self._has_dynamic_anchors:
            return scope
        spend(len(scope))
        return (*scope, base)

    @cached_property
    def _has_dynamic_anchors(self) -> bool:
        return self.draft in (None, 2020) and self.mentions({"$dynamicAnchor"})

    def _static_target(self, place: Place, keyword: str) -> Place:
        reference = place.content[keyword]
        if not isinstance(reference, str):
            raise place.error(keyword, "must be a string")
        if known := self._targets.get((place.base, reference)):
            return known
        uri, fragment = _split(place.base, reference)
        target = self.root if uri == self.root.base else self._named.get((uri, ""))
        if target is None:
            raise place.error(
                keyword,
                f"points to another document, {reference!r}, which is never fetched; "
                "copy that schema into $defs",
            )
        if fragment and not fragment.startswith("/"):
            target = self._named.get((uri, fragment))
        else:
            for step in fragment.split("/")[1:]:
                target = target and self._step(target, step.replace("~1", "/").replace("~0", "~"))
        if target is None:
            raise place.error(keyword, f"points to {reference!r}, which does not exist")
        self._targets[place.base, reference] = target
        return target

    def referenced(self) -> set[str]:
        """The pointers that the references so far lead to or through."""
        pointers: set[str] = set()
        for target in self._targets.values():
            pointer = target.pointer
            while pointer and pointer not in pointers:
                pointers.add(pointer)
                pointer = pointer.rpartition("/")[0]
        return pointers

    def has_one_scope(self) -> bool:
        """Whether the document embeds no other resource, so a dynamic reference is a plain one."""
        return all(uri == self.root.base for uri, _ in self._named)

    def mentions(self, words: set[str]) -> bool:
        """Whether any of the words may be a key or a value in the document."""
        text = repr(self.root.content)
        return any(repr(word) in text for word in words)

    def _step(self, place: Place, step: str) -> Place | None:
        if isinstance(place.content, dict) and step in place.content:
            return self.child(place, step)
        is_index = step.isascii() and step.isdigit() and len(step) < 10
        if isinstance(place.content, list) and is_index and int(step) < len(place.content):
            return self.child(place, int(step))
        return None

    def _base_in(self, content: Any, base: str) -> str:
        identifier = self._identifier(content)
        return _split(base, identifier)[0] if identifier else base

    def _identifier(self, content: Any) -> str | None:
        if not isinstance(content, dict) or not isinstance(content.get(self._id_keyword), str):
            return None
        is_hidden = "$ref" in content and self.ignores_ref_siblings
        return None if is_hidden else content[self._id_keyword]

    @cached_property
    def _named(self) -> dict[tuple[str, str], Place]:
        """The subschemas that have an identifier or an anchor, by URI and fragment."""
        named: dict[tuple[str, str], Place] = {}
        places = [self.root]
        for place in places:
            if identifier := self._identifier(place.content):
                named.setdefault((place.base, _split("", identifier)[1]), place)
            for keyword in ("$anchor", "$dynamicAnchor"):
                if isinstance(anchor := place.content.get(keyword), str):
                    named.setdefault((place.base, anchor), place)
            places += (inner for inner in self._inside(place) if isinstance(inner.content, dict))
        return named

    def _inside(self, place: Place) -> Iterator[Place]:
        for keyword, value in place.content.items():
            if keyword in _DATA_KEYWORDS:
                continue
            if isinstance(value, list):
                yield from (self.child(place, keyword, index) for index in range(len(value)))
            elif isinstance(value, dict) and keyword in _MAP_KEYWORDS:
                yield from (self.child(place, keyword, name) for name in value)
            elif isinstance(value, dict):
                yield self.child(place, keyword)


def _has_dynamic_anchor(place: Place, name: str) -> bool:
    return isinstance(place.content, dict) and place.content.get("$dynamicAnchor") == name


@lru_cache(maxsize=256)
def _split(base: str, reference: str) -> tuple[str, str]:
    """The absolute URI that a reference names, and its fragment."""
    if reference.startswith("#"):  # `urljoin` would lose a base such as a URN.
        return base, unquote(reference[1:])
    try:
        scheme = urlsplit(base).scheme
        if scheme and not urlsplit(reference).scheme:  # `urljoin` knows only some schemes.
            joined = scheme + urljoin("http" + base[len(scheme) :], reference).removeprefix("http")
        else:
            joined = urljoin(base, reference)
        uri, fragment = urldefrag(joined)
    except ValueError:
        return reference, ""
    return uri, unquote(fragment)


def _draft_of(dialect: str) -> int | None:
    marks = {
        "draft-03": 3,
        "draft-04": 4,
        "draft-06": 6,
        "draft-07": 7,
        "2019-09": 2019,
        "2020-12": 2020,
    }
    draft = next((number for mark, number in marks.items() if mark in dialect), None)
    if draft == 3:
        raise ConstraintError("$schema at # names draft 3; only drafts 4 to 2020-12 are supported")
    return draft
