"""Unicode classes, asked of the engines that define them so that their versions always agree."""

import re
from array import array
from functools import cache, lru_cache

from llamarail._grammar import charset
from llamarail._grammar.charset import Ranges

_DOTTED_AND_DOTLESS_I = charset.of("İı")


@cache
def python_class(source: str) -> Ranges:
    r"""The code points that a class such as `\w` matches in Python's `re`."""
    runs = re.finditer(f"{source}+", _every_character())
    return charset.merged((run.start(), run.end() - 1) for run in runs)


@lru_cache(maxsize=256)
def rust_class(source: str, flags: str = "") -> Ranges | None:
    r"""The code points that a class such as `\p{Greek}` matches in Pydantic's regex engine.

    Returns None if the engine does not know the class.
    """
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    flags = f"(?{flags})" if flags else ""
    try:
        has_member, has_other = (
            SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
            for pattern in (f"{flags}[{source}]", f"{flags}[^{source}]")
        )
    except SchemaError:
        return None
    everything = _every_character()
    found = []
    pending = list(charset.ANY)
    while pending:
        low, high = pending.pop()
        block = everything[low : high + 1]
        if not has_other(block):
            found.append((low, high))
        elif has_member(block):
            middle = (low + high) // 2
            pending += [(low, middle), (middle + 1, high)]
    return charset.merged(found)


@lru_cache(maxsize=1024)
def fold_case(ranges: Ranges, *, ascii_only: bool, turkish_i: bool) -> Ranges:
    """A set with the other cases of its letters. Only Python counts Turkish i's as cases of i."""
    source = ranges if turkish_i else charset.difference(ranges, _DOTTED_AND_DOTLESS_I)
    if not source:
        return ranges
    members = "".join(
        f"\\U{low:08x}-\\U{high:08x}" if low < high else f"\\U{low:08x}" for low, high in source
    )
    flags = re.IGNORECASE | (re.ASCII if ascii_only else 0)
    cases = charset.of(re.findall(f"[{members}]", _cased_characters(), flags))
    return charset.union(
        ranges, cases if turkish_i else charset.difference(cases, _DOTTED_AND_DOTLESS_I)
    )


@cache
def _every_character() -> str:
    points = array("I", range(charset.MAX_CODE_POINT + 1))
    return points.tobytes().decode("utf-32", "surrogatepass")


@cache
def _cased_characters() -> str:
    first_planes = _every_character()[:0x20000]
    return "".join(
        letter for letter in first_planes if letter.lower() != letter or letter.upper() != letter
    )
