"""Runs a request's choices at once, and gives their events as they come."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from llamarail._backends.base import Backend
from llamarail._backends.openai_shapes import Event, Finish, finish_reason, usage
from llamarail._backends.stops import Stops
from llamarail._errors import ConstraintError, TruncatedError
from llamarail._serve.body import Chat
from llamarail._serve.errors import bad_field
from llamarail._tasks.results import Reply
from llamarail._tasks.turn import Delta


async def run_choices(model: Backend, chat: Chat) -> AsyncGenerator[tuple[int, Event], None]:
    """Each event comes with its choice's index. An error in one choice, or closing, stops all."""
    # The queue is short, so that a client that reads slowly slows its own generation.
    events: asyncio.Queue[tuple[int, Event | Exception]] = asyncio.Queue(chat.n)
    # A stop string has to be seen as it is written.
    write = _streamed if chat.is_streamed or chat.stops else _whole

    async def run(index: int) -> None:
        try:
            async with aclosing(write(model, chat.choice(index))) as written:
                async for event in written:
                    await events.put((index, event))
        except ConstraintError as error:
            await events.put(
                (index, bad_field(" or ".join(chat.constraining) or "messages", str(error)))
            )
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


async def _whole(model: Backend, chat: Chat) -> AsyncGenerator[Event, None]:
    try:
        reply = await model.achat(**chat.turn._asdict(), **chat.options)
    except TruncatedError as error:
        if not chat.turn.tools:  # Half a call is of no use, and must not pass for content.
            yield Delta(error.text)
        yield _cut(error)
        return
    yield Delta(reply.content or "", reply.reasoning or "")
    for index, call in enumerate(reply.calls):
        yield Delta(call={"index": index, **call._in_message})
    yield _finish(reply)


async def _streamed(model: Backend, chat: Chat) -> AsyncGenerator[Event, None]:
    stops, finish = Stops(chat.stops), Finish("stop")
    try:
        async with aclosing(model._achat_stream(chat.turn, **chat.options)) as events:
            async for event in events:
                if isinstance(event, Reply):
                    finish = _finish(event)
                    continue
                for delta in stops.add(event):
                    yield delta
                if stops.has_stopped:
                    break
    except TruncatedError as error:
        finish = _cut(error)
    for delta in stops.flush():
        yield delta
    yield finish


def _finish(reply: Reply[Any]) -> Finish:
    return Finish(finish_reason(reply), usage(reply.prompt_tokens, reply.completion_tokens))


def _cut(error: TruncatedError) -> Finish:
    return Finish("length", usage(*error._token_counts) if error._token_counts else None)
