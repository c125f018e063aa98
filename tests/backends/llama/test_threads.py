"""Many callers at once, and closing while they work. LLAMARAIL_SOAK sets the number of requests."""

import asyncio
import gc
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Annotated

import llama_cpp
import pytest
from llama_cpp import Llama
from pydantic import AfterValidator

import llamarail as lr
from llamarail._backends.llama.job import WritingJob
from tests.support.tiny_models import tiny_model

QUIET = {"n_threads": 1, "n_threads_batch": 1, "verbose": False}
ENDLESS = lr.regex("[a-d]{3000}")
CHAT = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return str(tiny_model(tmp_path_factory.mktemp("tiny") / "llama.gguf"))


@pytest.fixture
def has_started(monkeypatch):
    event, decode = threading.Event(), llama_cpp.llama_decode
    monkeypatch.setattr(llama_cpp, "llama_decode", lambda *it: (event.set(), decode(*it))[1])
    return event


def refuse(value):
    raise ValueError("never")


def one_request(model, number):
    """A request of a random kind, whose answer must start with its own number."""
    rng = random.Random(number)
    form = lr.regex(f"{number}:[a-d]{{{rng.randint(1, 40)}}}")
    prompt = f"{'abcd'[number % 4] * 60} {number} {'dcba' * rng.randrange(40)}"
    options = {"temperature": rng.choice([0, 1]), "seed": number}

    async def cancelled():
        task = asyncio.create_task(model.agenerate(prompt, ENDLESS))
        await asyncio.sleep(rng.random() / 100)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    match rng.randrange(7):
        case 0:
            next(model.stream(prompt, ENDLESS))
        case 1:
            asyncio.run(cancelled())
        case 2:
            with pytest.raises(lr.OutputError, match="never"):
                model.generate(prompt, Annotated[bool, AfterValidator(refuse)])
        case 3:
            return [list(model.stream(prompt, form, **options))[-1].value]
        case 4:
            return [asyncio.run(model.agenerate(prompt, form, **options))]
        case 5:
            return [row.value for row in model.batch([prompt] * 3, form, **options)]
    return [model.generate(prompt, form, **options)]


@pytest.mark.parametrize("architecture", ["llama", "qwen35"])
def test_a_soak_of_mixed_requests_leaks_nothing(tmp_path, architecture):
    model = lr.LlamaCpp(tiny_model(tmp_path / "m.gguf", architecture), n_ctx=4096, **QUIET)
    count = int(os.environ.get("LLAMARAIL_SOAK", 200))
    with ThreadPoolExecutor(16) as pool:
        for number, texts in enumerate(pool.map(lambda n: one_request(model, n), range(count))):
            assert all(text.startswith(f"{number}:") for text in texts)
    model.generate("Hi", bool)
    assert not any(slot.is_busy for slot in model._runtime._runner.scheduler._cache.slots)
    gc.collect()
    assert not any(type(thing) is WritingJob for thing in gc.get_objects())


@pytest.mark.parametrize("is_borrowed", [False, True])
def test_closing_ends_every_call_with_an_error(path, has_started, is_borrowed):
    llm = Llama(path, n_ctx=8192, **QUIET)
    model = lr.LlamaCpp(llm) if is_borrowed else lr.LlamaCpp(path, **QUIET)
    paused = model.stream("Hi", ENDLESS)
    next(paused)
    has_started.clear()
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(model.generate, "Ho", ENDLESS)
        has_started.wait()
        model.close()
        assert "closed" in str(call.exception()) and type(call.exception()) is lr.BackendError
    with pytest.raises(lr.BackendError, match="closed"):
        list(paused)


@pytest.mark.parametrize("ending", ["closed", "dropped", "dropped in a cycle"])
def test_every_context_is_freed_before_the_weights(path, monkeypatch, ending):
    def record(module, name):
        free = getattr(module, name)
        monkeypatch.setattr(module, name, lambda handle: (freed.append(name), free(handle)))

    gc.collect()  # Models that other tests left must not be counted.
    freed, model = [], lr.LlamaCpp(path, **QUIET)
    record(llama_cpp, "llama_free")
    # `Llama` calls these through the inner module.
    record(llama_cpp.llama_cpp, "llama_free")
    record(llama_cpp.llama_cpp, "llama_model_free")
    list(model.batch(["a", "b", "c"], lr.regex("[a-d]{20}")))
    if ending == "closed":
        model.close()
    elif ending == "dropped in a cycle":
        model.itself = model
    del model
    gc.collect()
    assert freed == ["llama_free", "llama_free", "llama_model_free"]


def test_closing_wakes_an_async_call(path, has_started):
    async def main():
        model = lr.LlamaCpp(path, **QUIET)
        task = asyncio.create_task(model.agenerate("Hi", ENDLESS))
        await asyncio.to_thread(has_started.wait)
        model.close()
        await task

    with pytest.raises(lr.BackendError, match="closed"):
        asyncio.run(main())


def test_a_signal_handler_may_close_the_model(path, monkeypatch):
    model, decode = lr.LlamaCpp(path, **QUIET), llama_cpp.llama_decode
    previous = signal.signal(signal.SIGTERM, lambda *_: model.close())
    monkeypatch.setattr(
        llama_cpp, "llama_decode", lambda *it: signal.raise_signal(signal.SIGTERM) or decode(*it)
    )
    try:
        with pytest.raises(lr.BackendError, match="closed"):
            model.generate("Hi", ENDLESS)
    finally:
        signal.signal(signal.SIGTERM, previous)


def test_cancelling_frees_the_slot_within_a_step(path, has_started, batches):
    async def main():
        task = asyncio.create_task(model.agenerate("Hi", ENDLESS))
        await asyncio.to_thread(has_started.wait)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        steps = len(batches)
        await asyncio.sleep(0.2)
        assert len(batches) <= steps + 1
        assert await model.agenerate("Hi", lr.choice(["a", "b"])) in "ab"

    model = lr.LlamaCpp(path, parallel=1, **QUIET)
    asyncio.run(main())


def test_async_calls_share_steps(path, batches):
    async def main():
        form = lr.regex("[a-d]{200}")
        return await asyncio.gather(*(model.agenerate(str(n), form) for n in range(8)))

    model = lr.LlamaCpp(path, drafts=False, **QUIET)
    assert [len(text) for text in asyncio.run(main())] == [200] * 8
    assert len(batches) < 8 * 200 / 2


def reply_to(llm, number, stream):
    schema = {"type": "string", "pattern": f"^{number}:[a-d]{{20}}$"}
    return llm.create_chat_completion(
        [{"role": "user", "content": str(number) * 20}],
        response_format={"type": "json_object", "schema": schema},
        stream=stream,
        temperature=0,
    )


def text_of(reply):
    if isinstance(reply, dict):
        return reply["choices"][0]["message"]["content"]
    return "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in reply)


def test_threads_and_streams_on_one_chat_handler_take_turns(path):
    llm = Llama(path, n_ctx=1024, chat_handler=lr.chat_handler(), **QUIET)
    alone = [text_of(reply_to(llm, number, False)) for number in range(12)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda n: text_of(reply_to(llm, n, n % 2)), range(12))) == alone
    paused = reply_to(llm, 0, True)
    start = [next(paused) for _ in range(4)]
    lr.LlamaCpp(llm).generate("Hi", bool)
    assert text_of([*start, *paused]) == alone[0]


@pytest.mark.parametrize("stream", [False, True])
def test_closing_a_llama_ends_its_handlers_call(path, stream):
    llm = Llama(path, n_ctx=8192, chat_handler=lr.chat_handler(), **QUIET)
    has_started = threading.Event()
    options = {
        "response_format": {"type": "json_object", "schema": {"type": "string", "minLength": 7000}},
        "logits_processor": [lambda tokens, scores: has_started.set() or scores],
    }
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(
            lambda: text_of(llm.create_chat_completion(CHAT, stream=stream, **options))
        )
        has_started.wait()
        llm.close()
        assert "closed" in str(call.exception()) and type(call.exception()) is lr.BackendError
