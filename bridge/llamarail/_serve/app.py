"""The routes."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing, suppress
from functools import lru_cache
from http import HTTPStatus
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from llamarail._backends.base import Backend
from llamarail._backends.openai_shapes import Event, ResponseBuilder
from llamarail._serve.body import Chat, read_chat
from llamarail._serve.choices import run_choices
from llamarail._serve.errors import ApiError, as_api_error, bad_field
from llamarail._serve.guards import Guard, Queue
from llamarail._serve.responses import END_OF_STREAM, json_response, server_event
from llamarail._tasks.settings import Options

Events = AsyncGenerator[tuple[int, Event], None]


class Service:
    """One model under one name. `defaults` are the options that a request does not set."""

    def __init__(
        self,
        model: Backend,
        name: str,
        defaults: Options,
        guard: Guard,
        queue: Queue,
        log: Callable[[str], None],
    ) -> None:
        self._model, self._name, self._defaults = model, name, defaults
        self._guard, self._queue, self._log = guard, queue, log
        self._log_once = lru_cache(maxsize=64)(log)
        self._card = {"id": name, "object": "model", "created": int(time.time())}
        self._card["owned_by"] = "llamarail"
        routes = [
            Route("/health", self._health),
            Route("/v1/models", self._models),
            Route("/v1/models/{name:path}", self._one_model),
            # As an ASGI application, it keeps its place in the queue until the last byte is sent.
            Route("/v1/chat/completions", self, methods=["POST"]),
        ]
        handlers = dict.fromkeys((ApiError, HTTPException), _refuse)
        self.app = Starlette(routes=routes, exception_handlers=handlers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        self._admit(request)
        with self._queue.holding(1), suppress(ClientDisconnect):
            body = await self._guard.read_body(request)
            try:
                # A thread cannot be cancelled, so this keeps its place even if the client leaves.
                chat = await asyncio.to_thread(read_chat, body, self._defaults)
                if chat.n > self._queue.limit:
                    raise bad_field(
                        "n", f"it is over the server's --max-queue, {self._queue.limit}"
                    )
                with self._queue.holding(chat.n - 1):
                    await _while_connected(receive, self._answer(chat, request, send))
            except Exception as error:
                raise self._reported(error) from None

    async def _health(self, request: Request) -> Response:
        self._guard.check_host(request)
        return json_response({"status": "ok", "queue": self._queue.length})

    async def _models(self, request: Request) -> Response:
        self._admit(request)
        return json_response({"object": "list", "data": [self._card]})

    async def _one_model(self, request: Request) -> Response:
        self._admit(request)
        if request.path_params["name"] != self._name:
            message = f"the only model here is {self._name!r}"
            raise ApiError(HTTPStatus.NOT_FOUND, message, param="model", code="model_not_found")
        return json_response(self._card)

    def _admit(self, request: Request) -> None:
        self._guard.check_host(request)
        self._guard.check_key(request)

    async def _answer(self, chat: Chat, request: Request, send: Send) -> None:
        if chat.model not in (None, self._name):
            self._log_once(f"warning: a client asked for {chat.model!r:.80}, and gets {self._name}")
        builder = ResponseBuilder(self._name, chat.is_legacy)
        async with aclosing(run_choices(self._model, chat)) as events:
            if chat.is_streamed:
                # The status waits for the first event, so that a refusal can still be a 400.
                lines = self._lines(await anext(events), events, builder, chat.includes_usage)
                headers = {"Cache-Control": "no-cache"}
                async with aclosing(lines):
                    stream = StreamingResponse(
                        lines, headers=headers, media_type="text/event-stream"
                    )
                    await stream.stream_response(send)
                return
            choices: list[list[Event]] = [[] for _ in range(chat.n)]
            async for index, event in events:
                choices[index].append(event)
        await json_response(builder.completion(*choices))(request.scope, request.receive, send)

    async def _lines(
        self, first: tuple[int, Event], rest: Events, builder: ResponseBuilder, includes_usage: bool
    ) -> AsyncGenerator[str, None]:
        def lines_for(index: int, event: Event) -> str:
            return "".join(map(server_event, builder.chunks_for(event, index)))

        yield lines_for(*first)
        try:
            async for item in rest:
                yield lines_for(*item)
        except Exception as error:
            yield server_event(self._reported(error).body)
            return
        if includes_usage:
            yield server_event(builder.usage_chunk())
        yield END_OF_STREAM

    def _reported(self, error: Exception) -> ApiError:
        """The error for the client. One that is not the client's fault goes to the log too."""
        fault = as_api_error(error)
        if fault.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            self._log(f"error: {fault}")
        return fault


async def _while_connected(receive: Receive, work: Coroutine[Any, Any, None]) -> None:
    """Do some work, and cancel it if the client goes away. The body must have been read."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        working.cancel()
        leaving.cancel()
        await asyncio.wait([working, leaving])
    if not working.cancelled():
        working.result()


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, f"{request.method} {request.url.path}: {error.detail}")
    return as_api_error(error).response
