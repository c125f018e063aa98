"""How often a model gets a plain fact right: in free text, and under a type by each route."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import httpx
from pydantic import Field, TypeAdapter, ValidationError, create_model
from pydantic_core import to_jsonable_python

import llamarail as lr
from benchmarks.accuracy import serving
from benchmarks.decoding import open_model
from benchmarks.plain_facts import HELD_OUT, Fact
from llamarail._grounding.source import Source
from llamarail._schema.quotes import ANY_KIND

MAX_TOKENS = 60
_DENIAL = re.compile(r"(?i)\b(no|not|sorry)\b|n't")

# Gives a fact's value, or None if there is none.
Route = Callable[[Fact], Any]


def measure(model_path: Path, server_program: Path) -> dict[str, float]:
    with (
        open_model(model_path) as model,
        serving(model_path, server_program) as client,
        lr.LlamaServer(str(client.base_url)) as server,
    ):
        routes: dict[str, Route] = {
            "Free text": partial(in_free_text, model),
            "llama-server's `json_schema`, bare": partial(by_server, client, _type_of),
            "llama-server's `json_schema`, in an object": partial(by_server, client, _holder_of),
            "`LlamaCpp`, bare": partial(bare, model),
            "`LlamaCpp`, in an object": partial(in_an_object, model),
            "`LlamaServer`, bare": partial(bare, server),
            "`LlamaServer`, in an object": partial(in_an_object, server),
        }
        return {name: share_right(route, HELD_OUT) for name, route in routes.items()}


def share_right(route: Route, facts: list[Fact]) -> float:
    return 1 - len(mistakes(route, facts)) / len(facts)


def mistakes(route: Route, facts: list[Fact]) -> list[tuple[Fact, Any]]:
    answers = ((fact, route(fact)) for fact in facts)
    return [(fact, value) for fact, value in answers if _plain(value) != _plain(fact.value)]


def bare(model: lr.Backend, fact: Fact) -> Any:
    constraint = lr.regex(fact.kind) if isinstance(fact.kind, str) else fact.kind
    with suppress(lr.TruncatedError):
        return model.generate(fact.prompt, constraint, max_tokens=MAX_TOKENS)


def in_an_object(model: lr.Backend, fact: Fact) -> Any:
    with suppress(lr.TruncatedError):
        return dict(model.generate(fact.prompt, _holder_of(fact), max_tokens=MAX_TOKENS))[fact.key]


def in_free_text(model: lr.Backend, fact: Fact) -> Any:
    """A reply is right if it holds the value anywhere, however that is spelled."""
    reply = model.chat(fact.prompt, max_tokens=MAX_TOKENS).content or ""
    if fact.kind is bool:
        return not _DENIAL.search(reply)
    mentions = Source(reply).mentions(ANY_KIND)
    forms = {form for mention in mentions for it in mention.readings for form in it.forms}
    adapter = TypeAdapter(_type_of(fact))

    def holds(value: Any) -> bool:
        spelled = str(to_jsonable_python(value))
        is_copied = re.search(rf"(?i)(?<!\w){re.escape(spelled)}(?!\w)", reply)
        return bool(is_copied) or spelled in forms or value in (_read(adapter, it) for it in forms)

    values = fact.value if isinstance(fact.value, list) else [fact.value]
    return fact.value if all(map(holds, values)) else reply


def by_server(client: httpx.Client, type_of: Callable[[Fact], Any], fact: Fact) -> Any:
    """The schema stands in the prompt, as llama-server's docs advise."""
    adapter = TypeAdapter(type_of(fact))
    schema = adapter.json_schema()
    # Its converter knows no `\d`, and drops the whole grammar for one.
    schema = json.loads(json.dumps(schema).replace(r"\\d", "[0-9]"))
    prompt = (
        f"Answer with only JSON that matches this schema:\n{json.dumps(schema)}\n\n{fact.prompt}"
    )
    body = {
        "messages": [{"role": "user", "content": prompt}],
        "response_format": {"type": "json_schema", "json_schema": {"schema": schema}},
        "temperature": 0,
        "max_tokens": MAX_TOKENS,
    }
    with suppress(ValidationError, httpx.HTTPStatusError):
        reply = client.post("/v1/chat/completions", json=body).raise_for_status().json()
        value = adapter.validate_json(reply["choices"][0]["message"]["content"])
        return dict(value)[fact.key] if type_of is _holder_of else value


def _type_of(fact: Fact) -> Any:
    is_regex = isinstance(fact.kind, str)
    return Annotated[str, Field(pattern=f"^({fact.kind})$")] if is_regex else fact.kind


def _holder_of(fact: Fact) -> Any:
    return create_model("Answer", **{fact.key: _type_of(fact)})


def _read(adapter: TypeAdapter[Any], text: str) -> Any:
    with suppress(ValidationError):
        return adapter.validate_python(text)


def _plain(value: Any) -> Any:
    """Strings are compared without case, and moments without an offset that a format demands."""
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, str):
        return value.casefold()
    return value.replace(tzinfo=None) if hasattr(value, "tzinfo") else value
