"""Takes the notes on arguments out of a docstring in Google's, NumPy's or Sphinx's style."""

import re
from collections.abc import Container

_TITLE = r"(?:(?:Keyword|Other) )?(?:Args|Arguments|Parameters|Params)"
# Each entry goes on for as long as the lines are indented further than its first.
_CONTINUATION = r"(?P<more>(?:\n+(?P=indent)[ \t]+\S.*)*)\n?"
_GOOGLE_SECTION = re.compile(
    rf"^(?P<margin>[ ]*){_TITLE}:[ ]*\n(?P<entries>(?:\n*(?P=margin)[ ]+\S.*\n?)+)", re.M | re.I
)
_GOOGLE_ENTRY = re.compile(
    rf"^(?P<indent>[ ]*)(?:[-*] )?(?P<names>\w+) ?(?:\(.*?\))?:(?P<note>.*){_CONTINUATION}", re.M
)
_NUMPY_SECTION = re.compile(
    rf"^{_TITLE}[ ]*\n-{{3,}}[ ]*\n(?P<entries>(?:(?!.+\n-{{3,}}).*\n?)*)", re.M | re.I
)
_NUMPY_ENTRY = re.compile(
    rf"^(?P<indent>)(?P<names>\w+(?:, \w+)*)(?: ?:.*)?$(?P<note>){_CONTINUATION}", re.M
)
_SPHINX_ENTRY = re.compile(
    r"^(?P<indent>[ ]*):(?:param|parameter|arg|argument|key|keyword) (?:[^:\n]* )?(?P<names>\w+):"
    rf"(?P<note>.*){_CONTINUATION}(?:[ ]*:type (?P=names):.*\n?)?",
    re.M,
)


def split_docstring(docstring: str, names: Container[str]) -> tuple[str, dict[str, str]]:
    """A cleaned docstring without its notes on the named arguments, and those notes."""
    notes: dict[str, str] = {}

    def take_entry(entry: re.Match[str]) -> str:
        listed, note = entry["names"].split(", "), " ".join((entry["note"] + entry["more"]).split())
        if not note or not all(name in names and name not in notes for name in listed):
            return entry[0]
        notes.update(dict.fromkeys(listed, note))
        return ""

    def take_section(section: re.Match[str]) -> str:
        syntax = _GOOGLE_ENTRY if section.re is _GOOGLE_SECTION else _NUMPY_ENTRY
        left = syntax.sub(take_entry, section["entries"])
        return section[0].removesuffix(section["entries"]) + left if left.strip() else ""

    rest = _NUMPY_SECTION.sub(take_section, _GOOGLE_SECTION.sub(take_section, docstring))
    rest = _SPHINX_ENTRY.sub(take_entry, rest)
    return (re.sub(r"\n{3,}", "\n\n", rest).strip(), notes) if notes else (docstring, notes)
