"""Faults that the real servers will not produce on demand, and the reading of addresses."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import llamarail as lr
from llamarail._backends.server import backend as llama_server
from tests.support.fake_server import (
    fake_llama_server,
    fake_ollama,
    fake_server,
    llama_messages,
    ollama_messages,
)
from tests.support.servers import free_port

WORD = lr.regex("[a-z]+")


@pytest.fixture(params=["llama-server", "ollama"])
def product(request):
    return request.param


@contextmanager
def scripted(product, script, **options):
    if product == "ollama":
        with fake_ollama(script) as url:
            yield lr.Ollama("tiny", host=url, **options)
    else:
        with fake_llama_server(script) as url:
            yield lr.LlamaServer(url, **options)


def start_of_reply(product):
    return (ollama_messages('"a', "b") if product == "ollama" else llama_messages("a", "b"))[:2]


def test_threads_with_equal_constraints_share_one_export(monkeypatch):
    exported, second_export = [], threading.Event()

    def slow_export(grammar):
        exported.append(grammar)
        if len(exported) > 1:
            second_export.set()
        second_export.wait(0.5)
        return 'root ::= "once"'

    monkeypatch.setattr(llama_server, "write_gbnf", slow_export)
    with (
        scripted("llama-server", lambda it: it.stream(llama_messages("once"))) as model,
        ThreadPoolExecutor(4) as pool,
    ):
        texts = pool.map(lambda it: model.generate("Hi", it), map(lr.regex, ["once|shared"] * 4))
        assert list(texts) == ["once"] * 4
    assert len(exported) == 1


def test_silence_is_a_time_out(product):
    finished = threading.Event()
    with scripted(product, lambda _: finished.wait(30), timeout=0.5) as model:
        with pytest.raises(lr.BackendError, match=r"sent nothing for 0\.5 s"):
            model.generate("Hi", WORD)
        finished.set()


@pytest.mark.parametrize(
    ("content", "status", "message"),
    [
        ({"error": {"code": 503, "message": "Loading model"}}, 503, "503.*: Loading model$"),
        ({"error": "out of\nmemory"}, 500, "500.*: out of memory$"),
        ("<h1>Bad gateway</h1>" + "x" * 9000, 502, r"502.*Bad gateway</h1>x{280}\.\.\.$"),
        ("", 429, "429.*Too Many Requests"),
        ("<html>Welcome</html>", 200, "unexpected reply.*Welcome"),
        ({"status": "ok"}, 200, 'unexpected reply.*"status"'),
        ([1], 200, "unexpected reply"),
        ("", 200, "broke off"),
    ],
    ids=range(8),
)
def test_error_replies(product, content, status, message):
    with (
        scripted(product, lambda exchange: exchange.reply(content, status)) as model,
        pytest.raises(lr.BackendError, match=message),
    ):
        model.generate("Hi", WORD)


@pytest.mark.parametrize(
    ("tail", "cut", "message"),
    [
        ([], True, "broke off"),
        ([], False, "broke off"),
        (['{"content": "c'], False, "broke off inside a message"),
        ([{"error": {"message": "the runner crashed"}}], False, "failed: the runner crashed"),
    ],
)
def test_a_broken_stream_gives_no_value_even_if_the_text_matches(product, tail, cut, message):
    def script(exchange):
        exchange.stream(start_of_reply(product) + tail, cut=cut)

    with scripted(product, script) as model, pytest.raises(lr.BackendError, match=message):
        model.generate("Hi", WORD)


def test_a_reply_that_does_not_match_is_refused(product):
    messages = ollama_messages('"A1"') if product == "ollama" else llama_messages("A1")
    with (
        scripted(product, lambda exchange: exchange.stream(messages)) as model,
        pytest.raises(lr.OutputError) as caught,
    ):
        model.generate("Hi", WORD)
    assert caught.value.text == "A1"


def test_ollamas_padding_after_a_finished_value_is_no_truncation():
    messages = ollama_messages('"ab"', " ", "\n", done_reason="length")
    with scripted("ollama", lambda exchange: exchange.stream(messages)) as model:
        assert model.generate("Hi", WORD) == "ab"


def test_a_number_that_was_cut_off_is_a_truncation():
    messages = ollama_messages("1", "2", done_reason="length")
    with (
        scripted("ollama", lambda exchange: exchange.stream(messages)) as model,
        pytest.raises(lr.TruncatedError),
    ):
        model.generate("Hi", int)


def test_the_answer_continues_from_the_shut_block():
    requests = []

    def script(exchange):
        requests.append(exchange.body)
        thoughts = llama_messages("<think>", "\nhm\n", stop_type="word")
        exchange.stream(llama_messages("ok") if exchange.body["grammar"] else thoughts)

    with scripted("llama-server", script) as model:
        done = model.complete("Q:", WORD, thinking=True, describe=False, max_tokens=10)
    assert (done.reasoning, done.value, done.completion_tokens) == ("hm", "ok", 3)
    assert [it["prompt"] for it in requests] == ["Q:", "Q:<think>\nhm\n</think>\n\n"]
    assert [it["n_predict"] for it in requests] == [10, 9]


def test_a_redirect_is_not_followed():
    def script(exchange):
        exchange.reply("", 307, Location="/elsewhere")

    with fake_server(script) as url, pytest.raises(lr.BackendError, match="moved to /elsewhere"):
        lr.LlamaServer(url, api_key="secret").generate("Hi", WORD)


def test_a_proxy_is_not_asked_for_this_machine(monkeypatch):
    with (
        fake_server(lambda exchange: exchange.reply("the proxy", 502)) as proxy,
        fake_llama_server(lambda exchange: exchange.stream(llama_messages("ok"))) as url,
    ):
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        assert lr.LlamaServer(url).generate("Hi", WORD) == "ok"


def test_a_refused_connection_shows_no_secret():
    address = f"127.0.0.1:{free_port()}"
    model = lr.LlamaServer(f"http://ann:secret@{address}", api_key="secret")
    with pytest.raises(lr.BackendError, match=f"llama-server at http://{address}") as caught:
        model.generate("Hi", WORD)
    assert "secret" not in f"{caught.value} {model!r}"


@pytest.mark.parametrize(
    "address",
    [
        "http://127.0.0.1:1/v1?api_key=SECRET",
        "http://bob:SECRET/x@127.0.0.1:1",
        "http://bob:123/SECRET@127.0.0.1:1",
        "bob:123#SECRET@127.0.0.1:1",
        "ftp://bob:SECRET@127.0.0.1",
        "http://127.0.0.1:1?user=a@b&key=SECRET",
    ],
)
def test_a_bad_address_shows_no_secret(address):
    for build in (lr.LlamaServer, lambda host: lr.Ollama("tiny", host)):
        with pytest.raises(ValueError, match="not a server's address") as caught:
            build(address)
        assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    "reply",
    [
        lambda it: it.reply("", 302, Location="https://bob:SECRET@login.example/?key=SECRET"),
        lambda it: it.reply(f"no {it.path} for SECRET", 404),
    ],
)
def test_a_refusal_shows_no_secret(reply):
    with fake_server(reply) as url, pytest.raises(lr.BackendError) as caught:
        lr.LlamaServer(url.replace("//", "//bob:SECRET@") + "/SECRET#SECRET").generate("Hi", WORD)
    assert "SECRET" not in str(caught.value)


def test_a_closed_back_end_says_so(product):
    with scripted(product, None) as model:
        model.close()
        with pytest.raises(lr.BackendError, match="is closed"):
            model.generate("Hi", WORD)


@pytest.mark.parametrize(
    ("variable", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        (":9000", "http://127.0.0.1:9000"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (' "box.example" ', "http://box.example:11434"),
        ("box.example:9000/ollama/", "http://box.example:9000/ollama"),
        ("https://box.example", "https://box.example"),
        ("http://box.example", "http://box.example"),
        ("::1", "http://[::1]:11434"),
        ("[::]:9000", "http://[::1]:9000"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(monkeypatch, variable, url):
    monkeypatch.setenv("OLLAMA_HOST", variable)
    assert lr.Ollama("tiny").url == url
    assert lr.Ollama("tiny", host="other.example:1").url == "http://other.example:1"


@pytest.mark.parametrize(
    "url", ["", "ftp://box", "http://", "box:port", "box:99999", "two words", "http://[", "a..b"]
)
def test_bad_addresses(url):
    with pytest.raises(ValueError, match="not a server's address"):
        lr.LlamaServer(url)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: lr.LlamaServer("localhost:1", timeout=0), "timeout"),
        (lambda: lr.LlamaServer("localhost:1", api_key="a\nb"), "API key"),
        (lambda: lr.Ollama(" "), "empty"),
        (lambda: lr.Ollama("tiny", options={"temperature": 1}), "temperature"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()
