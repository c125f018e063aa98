"""Where and how often the server compiles a constraint."""

import asyncio
import threading

import httpx

import llamarail as lr
from llamarail._backends.base import runtime_of
from llamarail._engine import recognizer
from llamarail._openai import request as openai_request
from llamarail._serve.app import Service
from llamarail._serve.guards import Guard, Queue
from tests.support.fake_server import fake_llama_server, llama_messages


def test_a_constraint_compiles_once_and_off_the_event_loop(monkeypatch):
    threads = []

    def watch(module, name):
        function = getattr(module, name)

        def watched(*arguments):
            threads.append(threading.current_thread())
            return function(*arguments)

        monkeypatch.setattr(module, name, watched)

    async def ask_twice(model):
        service = Service(
            runtime_of(model), "m", {}, Guard(frozenset(), None, 2**20), Queue(1), log=print
        )
        request = {
            "messages": [{"role": "user", "content": "Hum."}],
            "structured_outputs": {"regex": "m{100}"},
        }
        transport = httpx.ASGITransport(service.app)
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            for _ in range(2):
                reply = await client.post("/v1/chat/completions", json=request)
                assert reply.json()["choices"][0]["message"]["content"] == "m" * 100

    watch(openai_request, "from_regex")
    watch(recognizer, "lower")  # Once to check a long reply as it comes, once at its end.
    with (
        fake_llama_server(lambda exchange: exchange.stream(llama_messages("m" * 100))) as url,
        lr.LlamaServer(url) as model,
    ):
        asyncio.run(ask_twice(model))
    assert len(threads) == 3 and threading.main_thread() not in threads
