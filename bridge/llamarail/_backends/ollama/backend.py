"""`Ollama`: a model behind Ollama's HTTP server, held to a `format` schema."""

import json
import re
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import httpx

from llamarail._backends.base import Ending, Events, Piece
from llamarail._backends.http import DEFAULT_TIMEOUT, Connection, Json, SetupError, parse_url
from llamarail._backends.ollama.store import ollama_variable
from llamarail._backends.remote import (
    SAMPLING,
    RemoteBackend,
    sampling,
    think_then_answer,
    token_limit,
)
from llamarail._backends.request import Request
from llamarail._chat.messages import Message
from llamarail._errors import TruncatedError

_DEFAULT_PORT = 11434
_REPEATS_BEFORE_GIVING_UP = 30


class Ollama(RemoteBackend):
    """A model that Ollama serves, by its name in `ollama list`. Threads may share one.

    `host` defaults to `OLLAMA_HOST`. `options` holds Ollama's own model options, such as
    `num_ctx`. `timeout` is the longest silence to wait through, in seconds, or None.
    """

    def __init__(
        self,
        name: str,
        host: str | None = None,
        *,
        options: Mapping[str, Any] | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"the name of an Ollama model is a str, not {type(name).__name__}")
        if not name.strip():
            raise ValueError("the name of the Ollama model is empty")
        self._name = name
        self._options = dict(options or {})
        if clash := sorted(self._options.keys() & {*SAMPLING, "num_predict", "stop"}):
            raise ValueError(f"options cannot hold {clash[0]!r}, which each generation sets")
        self._connection = Connection("Ollama", _resolve_host(host), timeout)

    def __repr__(self) -> str:
        return f"Ollama({self._name!r}, host={self.url!r})"

    def _write(self, request: Request) -> Events:
        settings = request.settings
        _ = request.constraint._ollama_format  # Refuse and warn before anything is generated.
        chat = {"messages": [_ollama_message(message) for message in request.messages]}
        if not settings.thinks:
            yield from self._answer(request, {**chat, "think": False}, settings.max_tokens)
            return

        # Ollama's own thinking has no budget, so continue the rendered chat as raw text.
        rendered = self._render(chat)

        def raw(written: str) -> Json:
            return {"prompt": rendered + written, "raw": True, "think": False}

        yield from think_then_answer(
            rendered,
            settings,
            lambda written, limit: self._run(request, raw(written), limit, [settings.thinking_end]),
            lambda written, limit: self._answer(request, raw(written), limit),
        )

    def _render(self, chat: Json) -> str:
        """The chat in the model's template. Left unset, `think` is on where the model has it."""
        body = {"model": self._name, **chat, "stream": False, "truncate": False}
        body |= {"_debug_render_only": True, "options": {**self._options, "num_predict": 1}}
        details = self._connection.fetch("/api/chat", body).get("_debug_info")
        if not details:
            raise SetupError(f"{self._connection.name} cannot show its prompt, as thinking needs")
        return str(self._connection.field(details, "rendered_template", str))

    def _answer(self, request: Request, fields: Json, limit: int | None) -> Events:
        lowered = request.constraint._ollama_format
        reply = text = ""
        # A stop string from the Modelfile would cut the constrained text.
        with closing(self._run(request, {**fields, "format": lowered.schema}, limit, [])) as events:
            while isinstance(event := next(events), Piece):
                reply += event.text
                shown, text = len(text), lowered.decode(reply)
                yield Piece(text[shown:])
        if _is_closed(reply):  # Ollama may pad a finished value with spaces until it is cut off.
            event = replace(event, reason="stop")
        elif event.reason == "length" and not event.prompt_tokens:
            raise TruncatedError(
                "Ollama gave up before the text was complete, as it does when one token comes "
                "about 30 times in a row; bound the strings and numbers, or raise the temperature",
                text,
            )
        yield replace(event, text=text)

    def _run(self, request: Request, fields: Json, limit: int | None, stop: list[str]) -> Events:
        options = {**sampling(request.settings), "num_predict": token_limit(limit), "stop": stop}
        # By default Ollama drops the start of a long prompt, and says nothing.
        body = {"model": self._name, "stream": True, "truncate": False, "shift": False, **fields}
        body["options"] = self._options | options
        is_chat = "messages" in fields
        field = self._connection.field
        count = repeats = 0
        previous = None
        path = "/api/chat" if is_chat else "/api/generate"
        with closing(self._connection.events(path, body)) as messages:
            for message in messages:
                part = field(message, "message", dict) if is_chat else message
                piece = field(part, "content" if is_chat else "response", str)
                yield Piece(piece)
                if message.get("done"):
                    yield _ending(message)
                    return
                count += 1
                repeats = repeats + 1 if piece.strip() == previous else 1
                previous = piece.strip()
        # Ollama gives up on a token that keeps coming by ending the stream with no last message.
        if repeats < _REPEATS_BEFORE_GIVING_UP:
            raise self._connection.broke_off()
        yield Ending("length", 0, count)


def _ending(message: Json) -> Ending:
    prompt_tokens, count = message.get("prompt_eval_count", 0), message.get("eval_count", 0)
    if message.get("done_reason") == "length":
        return Ending("length", prompt_tokens, count)
    return Ending("stop", prompt_tokens, max(count - 1, 0))  # Ollama counts the end token.


def _is_closed(reply: str) -> bool:
    """Whether a reply is a whole JSON value. A bare number could always have gone on."""
    try:
        json.loads(reply, parse_int=str)
    except (ValueError, RecursionError):
        return False
    return not reply[-1].isdigit()


def _ollama_message(message: Message) -> Message:
    """OpenAI writes a tool call's arguments as JSON text, and Ollama takes only an object."""
    with suppress(LookupError, TypeError, ValueError):
        calls = [
            {**call, "function": {**function, "arguments": json.loads(function["arguments"])}}
            for call in message["tool_calls"]
            for function in [call["function"]]
        ]
        return {**message, "tool_calls": calls}
    return message


def _resolve_host(host: str | None) -> httpx.URL:
    """Read an address as Ollama does: every part is optional, and a scheme implies its own port."""
    if host is None:
        host = ollama_variable("OLLAMA_HOST")
    if isinstance(host, str) and "://" not in host:
        address, slash, path = host.strip().partition("/")
        if address.count(":") > 1 and "[" not in address and "@" not in address:
            address = f"[{address}]"
        if not address or address.startswith(":"):
            address = f"127.0.0.1{address}"
        if not re.search(r":\d+$", address):
            address = f"{address}:{_DEFAULT_PORT}"
        host = address + slash + path
    url = parse_url(host)
    # The variable also tells the server where to listen, and "everywhere" is no place to call.
    return url.copy_with(host={"0.0.0.0": "127.0.0.1", "::": "::1"}.get(url.host, url.host))
