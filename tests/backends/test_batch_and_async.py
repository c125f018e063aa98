"""`batch` and the async calls, alike on all three back ends."""

import asyncio
import threading
import warnings
from contextlib import suppress
from itertools import count

import pytest

import llamarail as lr
from tests.support.fake_server import fake_llama_server, fake_ollama

DIGITS = lr.regex(r"\d{3}")


def test_a_batch_keeps_its_order(backend):
    lengths = [9, 1, 20, 4, 13, 2, 7, 30, 3, 5]
    rows = list(backend.batch((" word" * n for n in lengths), DIGITS, describe=False))
    assert len({row.prompt_tokens - n for row, n in zip(rows, lengths, strict=True)}) == 1


def test_a_batch_reads_lazily_and_can_be_left(backend):
    numbers = count()
    rows = backend.batch((f"Row {n}" for n in numbers), DIGITS, describe=False)
    assert len(next(rows).value) == 3
    rows.close()
    assert next(numbers) < 40
    assert backend.generate("Still there?", bool) in (True, False)


def test_a_rows_error_comes_in_its_place(backend):
    prompts = ["a", None, "word " * 3000, "b"]
    rows = list(backend.batch(prompts, DIGITS, return_exceptions=True))
    for row, kind in zip(
        rows, [lr.Completion, TypeError, lr.BackendError, lr.Completion], strict=True
    ):
        assert isinstance(row, kind)
    rows = backend.batch(prompts, DIGITS)
    assert next(rows).value
    with pytest.raises(TypeError, match=r"prompts\[1\]"):
        next(rows)


def test_a_row_with_nothing_to_quote_fails_alone(backend):
    quote = lr.json_schema({"type": "string", "x-quote": True, "pattern": "^a$"})
    with warnings.catch_warnings(action="ignore"):  # Ollama cannot enforce a quote.
        rows = list(backend.batch(["a", "b", "a"], quote, return_exceptions=True))
    assert [isinstance(row, lr.ConstraintError) for row in rows] == [False, True, False]


def test_rows_before_a_fault_of_the_input_are_not_lost(backend):
    rows = backend.batch((str(1 / n) for n in (2, 1, 0)), DIGITS, return_exceptions=True)
    assert next(rows).value and next(rows).value
    with pytest.raises(ZeroDivisionError):
        next(rows)


def test_wrong_arguments_are_named_before_a_batch_starts(backend):
    with pytest.raises(TypeError, match="list of prompts"):
        backend.batch("Hi", DIGITS)
    with pytest.raises(ValueError, match="max_tokens"):
        backend.batch([], DIGITS, max_tokens=0)


def test_async_calls_give_what_sync_ones_do(backend):
    async def main():
        forms = [lr.regex(f"{n}:[a-z]{{3}}") for n in range(4)]
        texts = await asyncio.gather(*(backend.agenerate("Hi", form) for form in forms))
        assert [text[0] for text in texts] == list("0123")
        done = await backend.acomplete("Why?", DIGITS, thinking_budget=3, describe=False)
        assert done.reasoning and len(done.value) == 3
        partials = [partial async for partial in backend.astream("A number", DIGITS)]
        assert "".join(it.delta for it in partials) == partials[-1].completion.value
        assert len(partials) > 3
        with pytest.raises(lr.TruncatedError):
            await backend.agenerate("A number", lr.regex(r"\d{9}"), max_tokens=3)

    asyncio.run(main())
    assert asyncio.run(backend.agenerate("On another loop?", bool)) in (True, False)


def test_streams_that_are_left_free_the_model(backend):
    async def main():
        for _ in range(10):  # More than there are slots.
            stream = backend.astream("Count.", lr.regex(r"(\d[a-z]){700}"), describe=False)
            assert (await anext(stream)).text
            await stream.aclose()
        assert await backend.agenerate("Is snow white?", bool) in (True, False)

    asyncio.run(main())


@pytest.mark.parametrize("is_ollama", [False, True])
def test_cancelling_closes_the_request(is_ollama):
    arrived, closed = threading.Event(), threading.Event()

    def stay_silent(exchange):
        arrived.set()
        if exchange.rfile.read(1) == b"":
            closed.set()

    async def main(model):
        task = asyncio.create_task(model.agenerate("Hi", DIGITS))
        await asyncio.to_thread(arrived.wait)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        assert await asyncio.to_thread(closed.wait, 30)

    with (fake_ollama if is_ollama else fake_llama_server)(stay_silent) as url:
        asyncio.run(main(lr.Ollama("tiny", url) if is_ollama else lr.LlamaServer(url)))


def test_an_async_fault_is_named_like_a_sync_one():
    with (
        fake_llama_server(lambda exchange: None) as url,
        pytest.raises(lr.BackendError, match="hung up"),
    ):
        asyncio.run(lr.LlamaServer(url).agenerate("Hi", DIGITS))
