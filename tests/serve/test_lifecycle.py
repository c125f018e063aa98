"""Starting, queueing, leaving and stopping."""

import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from llamarail._cli import main
from tests.support.fake_server import fake_llama_server, llama_messages
from tests.support.servers import new_llamarail_server, wait_for_queue

ROUTE = "/v1/chat/completions"


def ask(server, text="Hello", *, timeout=60, headers=None, **fields):
    body = {"messages": [{"role": "user", "content": text}], **fields}
    url = server.url + ROUTE
    return httpx.post(url, json=body, headers=headers, timeout=timeout, trust_env=False)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_client_that_goes_away_frees_its_slot(served, is_streamed):
    """Each of these choices would hold one of the 8 slots for minutes."""
    long = {"structured_outputs": {"regex": "[a-z ]{9000}"}, "max_tokens": 1900, "n": 8}
    body = {"messages": [{"role": "user", "content": "Talk."}], "stream": is_streamed, **long}
    timeout = 60 if is_streamed else 2
    with (
        suppress(httpx.ReadTimeout),
        httpx.stream("POST", served.url + ROUTE, json=body, timeout=timeout, trust_env=False) as it,
    ):
        next(it.iter_lines())
    wait_for_queue(served, 0)
    assert ask(served, max_tokens=1, timeout=30).status_code == 200


def test_the_queue_has_a_limit_and_sigterm_lets_it_finish(tmp_path):
    may_answer = threading.Event()

    def script(exchange):
        assert may_answer.wait(60)
        exchange.stream(llama_messages("done"))

    with (
        fake_llama_server(script) as url,
        new_llamarail_server(tmp_path, "--server", url, "--max-queue", 3) as server,
        ThreadPoolExecutor() as pool,
    ):
        replies = [pool.submit(ask, server, n=2), pool.submit(ask, server, stream=True)]
        wait_for_queue(server, 3)
        refused = ask(server)
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")

        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(httpx.TransportError):
            wait_for_queue(server, -1)
        may_answer.set()
        assert [reply.result().text.count('"done"') for reply in replies] == [2, 1]
        assert server.process.wait(30) == 0


def test_a_key_and_faults_of_the_server_behind(tmp_path):
    def script(exchange):
        prompt = exchange.body["prompt"]
        if prompt.isdigit():
            exchange.reply({"error": {"message": "no"}}, int(prompt))
        else:
            exchange.stream(llama_messages("a", "b")[:2], cut=True)

    flags = ["--api-key", "secret", "--allow-host", "Box"]
    right = {"Authorization": "Bearer secret", "Host": "box:80"}
    with (
        fake_llama_server(script) as url,
        new_llamarail_server(tmp_path, "--server", url, *flags) as server,
    ):
        for wrong in ({}, {"Authorization": "Bearer secre"}, {"Authorization": b"Bearer \xe9"}):
            assert ask(server, headers=wrong).json()["error"]["code"] == "invalid_api_key"
        assert httpx.get(f"{server.url}/v1/models", trust_env=False).status_code == 401
        statuses = [ask(server, text, headers=right).status_code for text in ("400", "401", "503")]
        assert statuses == [400, 502, 503]
        last_event = ask(server, headers=right, stream=True).text.split("\n\n")[-2]
        assert last_event.startswith('data: {"error": ') and "broke off" in last_event
    assert "secret" not in server.log.read_text()


def test_max_tokens_is_for_requests_that_set_none(tiny_path, tmp_path):
    long = {"structured_outputs": {"regex": "[a-z]{9000}"}}
    with new_llamarail_server(tmp_path, "--model", tiny_path, "--max-tokens", 5) as server:
        for name, limit in ("max_tokens", None), ("max_tokens", 2), ("max_completion_tokens", 9):
            reply = ask(server, **long, **{name: limit}).json()
            assert reply["choices"][0]["finish_reason"] == "length"
            assert reply["usage"]["completion_tokens"] == (limit or 5)
        for limit in None, 9:
            body = {"input": "Hello", "max_output_tokens": limit, **long}
            reply = httpx.post(f"{server.url}/v1/responses", json=body, trust_env=False).json()
            assert reply["usage"]["output_tokens"] == reply["max_output_tokens"] == (limit or 5)


def test_it_is_open_to_others_with_no_key_only_if_that_is_meant(monkeypatch, capsys):
    class Listener(socket.socket):
        def getsockname(self):
            return "0.0.0.0", 8000

    monkeypatch.setattr("socket.create_server", lambda *_, **__: Listener())
    monkeypatch.setattr("llamarail._cli.serve._run", lambda *_: None)
    monkeypatch.setattr("llamarail._cli.serve._collect_garbage_sooner", lambda: None)
    monkeypatch.delenv("LLAMARAIL_API_KEY", raising=False)
    with fake_llama_server(None) as url:
        for flags, status in ([], 2), (["--api-key", "k"], 0), (["--allow-no-key"], 0):
            assert main(["serve", "--server", url, "--host", "0.0.0.0", *flags]) == status
            assert ("set --api-key" in capsys.readouterr().err) == bool(status)


def impatient_server(folder, *flags):
    """`llamarail serve` with one second for each of its limits."""
    server = new_llamarail_server(folder, *flags)
    server.command[1:3] = [
        "-c",
        "import sys; from llamarail._cli import main, serve; from llamarail._serve import guards;"
        "guards.READING_SECONDS = serve._GRACE_SECONDS = serve._CLEAN_UP_SECONDS = 1;"
        "sys.exit(main())",
    ]
    return server


def test_a_client_that_does_not_read_loses_its_place(tmp_path):
    messages = llama_messages(*(f"{number:050000}" for number in range(400)))
    body = {"messages": [{"role": "user", "content": "Hi"}], "stream": True, "max_tokens": 10**6}
    with (
        fake_llama_server(lambda exchange: exchange.stream(messages)) as url,
        impatient_server(tmp_path, "--server", url) as server,
        httpx.stream("POST", server.url + ROUTE, json=body, trust_env=False) as reply,
    ):
        wait_for_queue(server, 0)
        with pytest.raises(httpx.RemoteProtocolError):  # It was dropped, and did not just finish.
            reply.read()
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(30) == 0


def test_sigterm_ends_it_while_the_server_behind_hangs(tmp_path):
    may_answer = threading.Event()
    with (
        fake_llama_server(lambda _: may_answer.wait(60)) as url,
        impatient_server(tmp_path, "--server", url) as server,
        ThreadPoolExecutor() as pool,
    ):
        reply = pool.submit(ask, server)
        wait_for_queue(server, 1)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(30) == 0
        may_answer.set()
        assert reply.result().status_code == 503


def test_a_port_that_is_taken_is_named_before_the_model_loads(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["serve", "--model", "absent.gguf", "--port", str(port)]) == 2
    assert f"cannot listen on 127.0.0.1:{port}" in capsys.readouterr().err
