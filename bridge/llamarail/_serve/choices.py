"""Runs a request's choices at once, and gives their events as they come."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from llamarail._openai.choice import Event, Finish, awrite
from llamarail._openai.request import Chat
from llamarail._tasks.request import Request
from llamarail._tasks.runtime import Runtime


async def run_choices(model: Runtime, chat: Chat) -> AsyncGenerator[tuple[int, Event], None]:
    """Each event comes with its choice's index. An error in one choice, or closing, stops all."""
    # The queue is short, so that a client that reads slowly slows its own generation.
    events: asyncio.Queue[tuple[int, Event | Exception]] = asyncio.Queue(chat.n)

    async def run(index: int, request: Request) -> None:
        try:
            async with aclosing(awrite(model, request, chat)) as written:
                async for event in written:
                    await events.put((index, event))
        except Exception as error:
            await events.put((index, error))

    requests = await asyncio.to_thread(chat.requests, model)
    tasks = [asyncio.create_task(run(*it)) for it in enumerate(requests)]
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
