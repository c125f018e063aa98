"""--review: one page in which a person checks and corrects the answers.

It holds the markup, style and script of `page/`, a *form* that tells the script which labels fit
the constraint, and each row as a line of JSON.
"""

import json
import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.resources import files
from itertools import chain
from typing import Any

from llamarail._chat.messages import images_in, quotable_text, read_messages
from llamarail._cli import exact_json
from llamarail._cli.batch.columns import VALUE, Column
from llamarail._cli.batch.fields import DOCUMENT, IMAGES, Fields
from llamarail._cli.batch.records import REVIEW, Json
from llamarail._cli.batch.rows import Row, Rows
from llamarail._cli.files import check_replaceable
from llamarail._compiled import Compiled
from llamarail._documents.document import without_scans
from llamarail._errors import ConstraintError
from llamarail._files import FileError, replacing
from llamarail._grammar.limits import bounded_work
from llamarail._grounding.source import Source
from llamarail._images import Image
from llamarail._schema.algebra import value_at
from llamarail._schema.instances import pointer_to
from llamarail._schema.languages import Language
from llamarail._schema.quotes import ANY_KIND, is_quoted, kind_of
from llamarail._schema.shapes import Array, Boolean, Form, Number, Object, String, without_null

_PICTURE_PIXELS = 2048
_FIRST_BYTES = b"<!doctype html>\n<!-- llamarail review -->"
_SCRIPTS = ("shared", "values", "checks", "places", "work", "rows", "source", "fields", "events")
# Below this depth, which a recursive type reaches, a value is edited as JSON.
_DEEPEST = 5
_MOST_STATES = 2000


class ReviewPage:
    """Whatever would stop it from being written is raised now, before any work."""

    def __init__(self, path: str, constraint: Compiled[Any]) -> None:
        check_replaceable(path, _FIRST_BYTES, "a review page")
        self._path, self._constraint = path, constraint
        self._form = _form_of(constraint)
        self._kinds = sorted(set(_kinds_in(self._form)))

    def write(self, rows: Rows, results: Iterable[Json], key: str) -> None:
        """A browser keeps the work under `key`, the constraint's hash."""
        markup, style = _asset("page.html"), _asset("page.css")
        script = "\n".join(_asset(f"scripts/{name}.js") for name in _SCRIPTS)
        head, tail = markup.replace("/* style */", style).split("<!-- rows -->")
        label_key = self._label_key(rows.fields)
        settings = {
            "name": os.path.basename(os.path.normpath(rows.name)),
            "key": key,
            "form": self._form,
            "labelKey": label_key,
            "flags": _flags(rows.fields, label_key),
        }
        with replacing(self._path) as stream:
            stream.write(head.encode() + _as_line(settings))
            for row, result in zip(rows, results, strict=True):
                stream.write(_as_line(self._row(row, result, rows)))
            stream.write(tail.replace("/* script */", script).encode())

    def _label_key(self, fields: Fields) -> str:
        is_taken = VALUE in fields.names or VALUE in Column.root_of(self._constraint).children
        return "reviewed value" if is_taken else VALUE

    def _row(self, row: Row, result: Json, rows: Rows) -> Json:
        texts = _texts(row, rows)
        shown: Json = {
            "id": row.id if isinstance(row.id, str) else exact_json.dumps(row.id),
            "key": result["stamp"].split(":")[2],
            "sources": [self._source(name, text, row) for name, text in texts.items()],
            "pictures": _pictures(row),
            "isFlagged": result.get(REVIEW) or result.get("finish_reason") == "closed",
        }
        if not row.fault:
            shown["saved"] = _to_save(row, rows, texts)
        if "error" in result:
            return shown | {"error": result["error"]["message"]}
        return shown | {"answer": _node(result["value"], "", result, list(texts))}

    def _source(self, name: str, text: str, row: Row) -> Json:
        source = Source(text, self._constraint.locale)
        mentions = {
            kind: [
                [it.start, it.end, [reading.forms for reading in it.readings]]
                for it in source.mentions(kind)
            ]
            for kind in self._kinds
        }
        breaks = row.document.breaks if row.document and row.document.text == text else ()
        is_quotable = name in row.quotable or not row.quotable
        return {
            "name": name,
            "text": text,
            "quotable": is_quotable,
            "mentions": mentions,
            "pages": breaks,
        }


def _asset(name: str) -> str:
    return files(__package__).joinpath(f"page/{name}").read_text("utf-8")


def _pictures(row: Row) -> list[Image]:
    """No larger than a model takes them, as they are all in the page."""
    pictures = [] if row.fault else images_in(read_messages(row.prompt))
    with suppress(FileError):  # The row's result has this error.
        pictures += map(row.document.picture, row.document.scans) if row.document else ()
    return [it.within(_PICTURE_PIXELS) for it in pictures]


def _texts(row: Row, rows: Rows) -> dict[str, str]:
    """What the model read, by name, as the record's spans count in it."""
    if row.fault:
        return {}
    fields, texts = rows.fields, dict[str, str]()
    if row.document and row.document.scans:  # It has no spans, so offsets do not matter.
        return {DOCUMENT: without_scans(row.document.text)}
    if fields.template is None and row.content:
        texts[rows.prompt_name(row)] = quotable_text(read_messages(row.content))
    texts |= Fields(fields.template).quotable_in(row.cells) | row.quotable
    if sheet := rows.sheet:
        return {name: row.raw[sheet.positions[name]] for name in texts}
    return texts


def _to_save(row: Row, rows: Rows, texts: dict[str, str]) -> list[tuple[str, str | int | None]]:
    """A labelled row's members but for its label: each as JSON, or as the number of its source.
    None stands for its pictures.

    With the whole prompt it needs no flags, and with the cells it takes those of the batch.
    """
    members = {"id": row.id, **texts}
    has_scans = bool(row.document and row.document.scans)
    if has_scans:
        members["prompt"] = without_scans(row.content)
    elif rows.fields.template is None and row.content:
        members[rows.prompt_name(row)] = row.content
    if not (
        members.keys() & {"prompt", "messages"}
        or (row.document and row.content == row.document.text)
    ):
        members["prompt"] = row.content
    names = list(texts)
    return [
        (key, names.index(key) if key in texts and texts[key] == it else exact_json.dumps(it))
        for key, it in members.items()
    ] + [(IMAGES, None)] * bool(has_scans or row.images)


def _node(value: Any, pointer: str, result: Json, sources: list[str]) -> Json:
    """A value as a tree, with each span and confidence in its leaf. A number keeps its spelling."""
    if isinstance(value, list | dict):
        steps: Any = value.items() if isinstance(value, dict) else enumerate(value)
        inner = [(at, _node(it, pointer + pointer_to([at]), result, sources)) for at, it in steps]
        return {"members": inner} if isinstance(value, dict) else {"items": [it for _, it in inner]}
    leaf: Json = {"json": exact_json.dumps(value)}
    if pointer in result.get("confidence", ()):
        leaf["confidence"] = result["confidence"][pointer]
    if pointer in result.get("spans", ()):
        leaf["span"] = [sources.index(result["span_fields"][pointer]), *result["spans"][pointer]]
    return leaf


def _flags(fields: Fields, label_key: str) -> str:
    """Those under which `learn` makes the same prompts of the saved rows as the batch did."""
    flags = {"--prompt": fields.template, "--source-field": fields.source}
    flags["--label-field"] = None if label_key == VALUE else label_key
    return shlex.join(word for flag, it in flags.items() if it is not None for word in (flag, it))


def _as_line(data: Json) -> bytes:
    """Inside a script element only "<" could start markup."""
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
    return text.encode(errors="backslashreplace") + b"\n"


def _form_of(constraint: Compiled[Any]) -> Json:
    """A tree of fields. Each has a `type`: label, text, number, list, object or json."""
    if constraint.schema:
        return _field(constraint.schema.root.shapes, 0)
    if constraint.options:
        return _field((String(values=constraint.options),), 0)
    is_plain = not (constraint.needs_source or constraint.tokens)
    return _text(String(matching=(Language("pattern", constraint.grammar),) * is_plain))


def _kinds_in(field: Json) -> Iterator[str]:
    """The kinds of value, such as dates, that a selected text may have to be read as."""
    yield from filter(None, [field.get("kind")])
    members = chain(field.get("members", ()), *field.get("branches", {}).values())
    for inner in (field.get("item"), *(it for _, it in members)):
        yield from _kinds_in(inner) if inner else ()


def _field(shapes: Form, depth: int) -> Json:
    filled = without_null(shapes)
    return _filled(filled, depth) | {"nullable": len(filled) < len(shapes)}


def _filled(shapes: Form, depth: int) -> Json:
    listed = [it.values for it in shapes if isinstance(it, Boolean | Number | String) and it.values]
    if len(listed) == len(shapes):
        labels = (json.dumps(label, ensure_ascii=False) for each in listed for label in each)
        return {"type": "label", "labels": list(dict.fromkeys(labels))}
    objects = [it for it in shapes if isinstance(it, Object) and it.declared]
    if len(objects) == len(shapes) and depth < _DEEPEST:
        return _object([_members(it, depth) for it in objects])
    match sorted(shapes, key=lambda shape: isinstance(shape, String)):
        case [Array(prefix=()) as array] if depth < _DEEPEST:
            item = _field(array.rest.shapes, depth + 1)
            bounds = {"min": array.min, "max": array.max, "unique": bool(array.unique)}
            return {"type": "list", "item": item, **bounds}
        case [String() as text]:
            return _text(text)
        # A `Decimal` is a number or a string.
        case [Number() as number, *others] if all(kind_of(it) == "number" for it in others):
            return _number(number, is_exact=len(others) == 0)
    return {"type": "json"}


def _members(shape: Object, depth: int) -> dict[str, Json]:
    return {
        key: _field(value_at(shape, key).shapes, depth + 1)
        | {"optional": key not in shape.required}
        for key in shape.names
    }


def _object(branches: list[dict[str, Json]]) -> Json:
    """A union needs a `tag`: a key whose label tells which branch's members to show."""
    if len(branches) == 1:
        return {"type": "object", "members": list(branches[0].items())}
    for tag, field in branches[0].items():
        each = [it.get(tag, {}).get("labels", ()) for it in branches]
        if all(each) and len(labels := [*chain(*each)]) == len(set(labels)):
            choice = {tag: field | {"labels": labels, "optional": False}}
            shown = [list((it | choice).items()) for it in branches]
            by_label = {
                label: members for own, members in zip(each, shown, strict=True) for label in own
            }
            return {
                "type": "object",
                "members": list(choice.items()),
                "tag": tag,
                "branches": by_label,
            }
    return {"type": "json"}


def _text(shape: String) -> Json:
    field = {"type": "text", "quoted": is_quoted(shape), "min": shape.min, "max": shape.max}
    kind = kind_of(shape)
    return field | {
        "kind": "" if kind == ANY_KIND else kind,
        "formats": [it for language in shape.matching for it in _automaton(language)],
    }


def _number(shape: Number, *, is_exact: bool) -> Json:
    low, high = (it and [float(it.value), it.exclusive] for it in (shape.low, shape.high))
    bounds = {"low": low, "high": high, "integer": shape.integer} if is_exact else {}
    return {"type": "number", "kind": "number", "quoted": shape.is_quote} | bounds


def _automaton(language: Language) -> Iterator[Json]:
    """Its DFA, if that is small, since a browser's regexes differ from Python's."""
    with suppress(ConstraintError), bounded_work():
        if len((dfa := language.dfa).rows) <= _MOST_STATES:
            tables = {"classes": dfa.classes, "rows": dfa.rows, "finals": list(dfa.finals)}
            yield {"name": language.name} | tables
