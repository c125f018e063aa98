"""The routes, and a request's way from its body to the last byte of its reply."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing, suppress
from functools import lru_cache
from http import HTTPStatus
from typing import Any, NamedTuple

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from llamarail._errors import ConstraintError
from llamarail._openai.choice import Event, Finish, Writer, awrite
from llamarail._openai.completions import CompletionBody
from llamarail._openai.request import Chat
from llamarail._openai.responses import ResponseBody
from llamarail._serve.guards import Guard, Queue, impatient
from llamarail._serve.wire import ApiError, as_api_error, json_response, read_object, server_event
from llamarail._tasks.runtime import Runtime
from llamarail._tasks.settings import FieldError, Options

# Each event comes with its choice's index.
Events = AsyncGenerator[tuple[int, Event], None]

# Python's callers may pass more than OpenAI's clients can.
_ROLES = ("system", "user", "assistant", "tool")


class _Api(NamedTuple):
    body: type[CompletionBody | ResponseBody]
    # The field that holds the conversation.
    chat_field: str
    end_of_stream: str


_APIS = {
    "/v1/chat/completions": _Api(CompletionBody, "messages", "data: [DONE]\n\n"),
    "/v1/responses": _Api(ResponseBody, "input", ""),
}


class Service:
    """One model under one name. `defaults` are the options that a request does not set."""

    def __init__(
        self,
        model: Runtime,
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
            *(Route(path, self, methods=["POST"]) for path in _APIS),
        ]
        handlers = dict.fromkeys((ApiError, HTTPException), _refuse)
        self.app = Starlette(routes=routes, exception_handlers=handlers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, api = Request(scope, receive), _APIS[scope["path"]]
        self._admit(request)
        with self._queue.holding(1), suppress(ClientDisconnect):
            data = await self._guard.read_body(request)
            try:
                # A thread cannot be cancelled, so this keeps its place even if the client leaves.
                chat, writer = await asyncio.to_thread(self._read, data, api)
                with self._queue.holding(chat.n - 1):
                    answer = self._answer(api, chat, writer, request, impatient(send))
                    await _while_connected(receive, answer)
            except ClientDisconnect:
                return
            except asyncio.CancelledError:  # The time to finish after a signal has run out.
                stopping = ApiError(HTTPStatus.SERVICE_UNAVAILABLE, "the server is stopping")
                with suppress(RuntimeError):  # Its reply has begun.
                    await stopping.response(scope, receive, send)
            except Exception as error:
                raise self._reported(error, api) from None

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

    def _read(self, data: bytes, api: _Api) -> tuple[Chat, Writer]:
        fields = read_object(data)
        body = api.body.read(fields)
        chat = body.chat(self._defaults)
        if chat.n > self._queue.limit:
            raise FieldError("n", f"it is over the server's --max-queue, {self._queue.limit}")
        for role in (message["role"] for message in chat.messages):
            if role not in _ROLES:
                raise FieldError(api.chat_field, f"a message has the unknown role {role!r:.80}")
        if body.model not in (None, self._name):
            self._log_once(f"warning: a client asked for {body.model!r:.80}, and gets {self._name}")
        return chat, body.writer(self._name, chat)

    async def _answer(
        self, api: _Api, chat: Chat, writer: Writer, request: Request, send: Send
    ) -> None:
        try:
            async with aclosing(_run_choices(self._model, chat)) as events:
                if chat.is_streamed:
                    # The status waits for the first event, so that a refusal can still be a 400.
                    await _stream(self._lines(await anext(events), events, writer, api), send)
                    return
                async for event in events:
                    writer.add(*event)
        except ConstraintError as error:
            raise FieldError(chat.constraining or api.chat_field, str(error)) from error
        await json_response(writer.whole())(request.scope, request.receive, send)

    async def _lines(
        self, first: tuple[int, Event], rest: Events, writer: Writer, api: _Api
    ) -> AsyncGenerator[str, None]:
        yield "".join(map(server_event, writer.add(*first)))
        try:
            async for event in rest:
                yield "".join(map(server_event, writer.add(*event)))
        except Exception as error:
            yield server_event(writer.failure(self._reported(error, api).details))
        else:
            yield api.end_of_stream

    def _reported(self, error: Exception, api: _Api) -> ApiError:
        """The error for the client. One that is not the client's fault goes to the log too."""
        fault = as_api_error(error, api.chat_field)
        if fault.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            self._log(f"error: {fault}")
        return fault


async def _run_choices(model: Runtime, chat: Chat) -> Events:
    """Run a request's choices at once. An error in one choice, or closing, stops all."""
    # The queue is short, so that a client that reads slowly slows its own generation.
    events: asyncio.Queue[tuple[int, Event | Exception]] = asyncio.Queue(chat.n)
    requests = await asyncio.to_thread(chat.requests, model)

    async def run(index: int) -> None:
        try:
            async with aclosing(awrite(model, requests[index], chat)) as written:
                async for event in written:
                    await events.put((index, event))
        except Exception as error:
            await events.put((index, error))

    tasks = [asyncio.create_task(run(index)) for index in range(chat.n)]
    try:
        unfinished = chat.n
        while unfinished:
            index, event = await events.get()
            if isinstance(event, Exception):
                raise event
            unfinished -= isinstance(event, Finish)
            yield index, event
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def _stream(lines: AsyncGenerator[str, None], send: Send) -> None:
    async with aclosing(lines):
        headers = {"Cache-Control": "no-cache"}
        await StreamingResponse(lines, 200, headers, "text/event-stream").stream_response(send)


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
