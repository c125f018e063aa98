"""A stand-in for Hugging Face on loopback, which the real `huggingface_hub` talks to."""

import hashlib
import os
import re
import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import unquote, urlparse

from tests.support.fake_server import fake_server


@dataclass
class Hub:
    # The variables that point a process at it, with a cache of its own.
    environment: dict
    # Each file that was sent, with the byte that it started at.
    sent: list = field(default_factory=list)
    requests: int = 0
    commit: str = "c" * 40


@contextmanager
def fake_hub(repositories, home, token=None):
    """`repositories` has each one's files, as paths by their names."""

    def script(exchange):
        hub.requests += 1
        path = unquote(urlparse(exchange.path).path)
        match = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/resolve/\w+/(.*))?", path)
        files = repositories.get(match[1]) if match else None
        if files is None or (token and exchange.headers["Authorization"] != f"Bearer {token}"):
            exchange.reply("", 404, **{"X-Error-Code": "RepoNotFound"})
        elif match[2] is None:
            exchange.reply({"id": match[1], "siblings": [{"rfilename": it} for it in files]})
        else:
            send(exchange, match[2], files[match[2]])

    def send(exchange, name, path):
        start = int(re.search(r"\d+", exchange.headers.get("Range", "0"))[0])
        exchange.send_response(206 if start else 200)
        exchange.send_header("X-Repo-Commit", hub.commit)
        exchange.send_header("ETag", f'"{hashlib.sha1(name.encode()).hexdigest()}"')
        exchange.send_header("Content-Length", path.stat().st_size - start)
        exchange.end_headers()
        if exchange.command == "GET":
            hub.sent.append((name, start))
            with path.open("rb") as file:
                file.seek(start)
                shutil.copyfileobj(file, exchange.wfile)

    with fake_server(script) as url:
        inherited = {name: it for name, it in os.environ.items() if not name.startswith("HF_")}
        own = {"HF_ENDPOINT": url, "HF_HOME": str(home), "HF_HUB_DISABLE_TELEMETRY": "1"}
        hub = Hub(inherited | own | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"})
        yield hub
