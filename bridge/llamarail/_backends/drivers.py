"""Does the I/O that a flow asks for, and passes on whatever else it yields."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import AsyncExitStack, ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx

from llamarail._chat.flow import Flow


@dataclass(frozen=True)
class Read:
    """Asks for the next bytes of a response, or for None at its end."""

    response: httpx.Response


@dataclass(frozen=True)
class Close:
    """Gives up on the rest of a response, which stops the server's work on it."""

    response: httpx.Response


@dataclass(frozen=True)
class Compute:
    """Asks for the result of a function that is too slow to run on an event loop."""

    function: Callable[[], Any]


@dataclass(frozen=True)
class Sleep:
    seconds: float


class _FlowIterator:
    """Iterates over what a flow yields, and resumes it with the outcome of each."""

    def __init__(self, flow: Flow[None]) -> None:
        self._flow = flow
        self._resume: Callable[[], Any] = flow.__next__

    def __iter__(self) -> "_FlowIterator":
        return self

    def __next__(self) -> Any:
        resume, self._resume = self._resume, self._flow.__next__
        return resume()

    def reply(self, outcome: Any) -> None:
        self._resume = partial(self._flow.send, outcome)

    @contextmanager
    def passing_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx.RequestError as error:
            self._resume = partial(self._flow.throw, error)


def drive(flow: Flow[None], client: httpx.Client) -> Generator[Any, None, None]:
    """An `httpx.Request` is answered with a response whose body is still to be read."""
    needs = _FlowIterator(flow)
    bodies = {}
    with closing(flow), ExitStack() as responses:
        for need in needs:
            with needs.passing_errors():
                match need:
                    case httpx.Request():
                        response = client.send(need, stream=True)
                        responses.callback(response.close)
                        bodies[response] = response.iter_bytes()
                        needs.reply(response)
                    case Read(response):
                        needs.reply(next(bodies[response], None))
                    case Close(response):
                        response.close()
                    case Compute(function):
                        needs.reply(function())
                    case Sleep(seconds):
                        time.sleep(seconds)
                    case _:
                        yield need


async def adrive(flow: Flow[None], client: httpx.AsyncClient) -> AsyncGenerator[Any, None]:
    """As `drive`. It closes the client at the end."""
    needs = _FlowIterator(flow)
    bodies = {}
    async with client, AsyncExitStack() as responses:
        responses.callback(flow.close)
        for need in needs:
            with needs.passing_errors():
                match need:
                    case httpx.Request():
                        response = await client.send(need, stream=True)
                        responses.push_async_callback(response.aclose)
                        bodies[response] = response.aiter_bytes()
                        needs.reply(response)
                    case Read(response):
                        needs.reply(await anext(bodies[response], None))
                    case Close(response):
                        await response.aclose()
                    case Compute(function):
                        needs.reply(await asyncio.to_thread(function))
                    case Sleep(seconds):
                        await asyncio.sleep(seconds)
                    case _:
                        yield need
