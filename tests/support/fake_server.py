"""A scripted HTTP server, for the faults that the real ones will not produce on demand."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Exchange(BaseHTTPRequestHandler):
    """One request, as the script sees it. `body` is its JSON."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.close_connection = True
        self.body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        with suppress(ConnectionError):
            self.server.script(self)

    do_GET = do_HEAD = do_POST

    def reply(self, content, status=200, **headers):
        data = content.encode() if isinstance(content, str) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def stream(self, messages, *, cut=False):
        """Send messages as llama-server or Ollama would, by the path that was asked for."""
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        form = "{}\n" if self.path.startswith("/api/") else "data: {}\n\n"
        for message in messages:
            text = message if isinstance(message, str) else json.dumps(message, ensure_ascii=False)
            data = form.format(text).encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if not cut:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


@contextmanager
def fake_server(script):
    """Serve `script(exchange)` on loopback, and yield the URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Exchange) as server:
        server.script = script
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def fake_llama_server(complete, slots=1, properties=None, *, whole_chat=False):
    """A llama-server whose /completion is `complete`. Its template is the last message, or all."""

    def script(exchange):
        if exchange.path == "/props":
            exchange.reply({"total_slots": slots, **(properties or {})})
        elif exchange.path == "/tokenize":
            exchange.reply({"tokens": [{"id": 0, "piece": exchange.body["content"][:100]}]})
        elif exchange.path == "/apply-template":
            shown = exchange.body["messages"][0 if whole_chat else -1 :]
            exchange.reply({"prompt": "\n".join(it["content"] for it in shown)})
        else:
            complete(exchange)

    return fake_server(script)


def llama_messages(*pieces, stop_type="eos"):
    """The messages in which llama-server sends one token for each piece."""
    tokens = [*pieces, ""] if stop_type == "eos" else pieces
    last = {"content": "", "stop": True, "stop_type": stop_type, "tokens_evaluated": 5}
    return [
        *({"content": it, "stop": False, "tokens_predicted": n} for n, it in enumerate(tokens, 1)),
        {**last, "tokens_predicted": len(tokens)},
    ]


def fake_ollama(generate, **card):
    """An Ollama whose template is the last message. Whatever would generate goes to `generate`."""

    def script(exchange):
        if exchange.path == "/api/show":
            exchange.reply(card)
        elif exchange.path == "/api/ps":
            exchange.reply({"models": []})
        elif exchange.body.get("_debug_render_only"):
            last = exchange.body["messages"][-1]
            # As from 0.30 on, for a model that uses its GGUF's template.
            prompt = "<__ollama_media_1__>" * len(last.get("images", ())) + str(last["content"])
            exchange.reply({"_debug_info": {"rendered_template": prompt}})
        else:
            generate(exchange)

    return fake_server(script)


def ollama_messages(*pieces, done_reason="stop"):
    """The messages in which Ollama sends each piece, fit for either of its routes."""
    last = {"done": True, "done_reason": done_reason, "prompt_eval_count": 5}
    return [
        *({"response": it, "message": {"content": it}, "done": False} for it in pieces),
        {**last, "response": "", "message": {"content": ""}, "eval_count": len(pieces) + 1},
    ]
