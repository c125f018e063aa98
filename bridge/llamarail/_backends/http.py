"""JSON over HTTP, with every way of failing turned into a `BackendError`."""

import ipaddress
import json
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx

from llamarail._errors import BackendError

Json = dict[str, Any]

DEFAULT_TIMEOUT = 600.0
_CONNECT_TIMEOUT = 10.0
_QUOTED_CHARACTERS = 300


class TransientError(BackendError):
    """A fault that may pass, so the same request is worth sending again."""


class OutageError(TransientError):
    """The server is down, starting or full, whatever the request."""


class SetupError(BackendError):
    """The address, key or model name is wrong, so every request will fail."""


_ERROR_BY_STATUS: Mapping[int, type[BackendError]] = {
    **dict.fromkeys((301, 302, 307, 308, 401, 403, 404, 405, 501), SetupError),
    **dict.fromkeys((408, 500, 504), TransientError),
    **dict.fromkeys((429, 502, 503), OutageError),
}


class Connection:
    """Requests to one server. Any number of threads may share it."""

    def __init__(
        self, product: str, url: httpx.URL, timeout: float | None, api_key: str | None = None
    ) -> None:
        if timeout is not None and not 0 < timeout < 1e9:
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
        if api_key and not (api_key.isascii() and api_key.strip().isprintable()):
            raise ValueError("the API key must be printable ASCII")
        # Messages show this URL, so it holds no password.
        self.url = str(url.copy_with(userinfo=b"")).rstrip("/")
        self.name = f"{product} at {self.url}"
        self._timeout = timeout
        self._client = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {api_key.strip()}"} if api_key else None,
            timeout=httpx.Timeout(timeout, connect=_CONNECT_TIMEOUT),
            # A server may close an idle connection just as a request is sent on it.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
            # A proxy would reach its own machine, not this one.
            trust_env=not _is_loopback(url.host),
        )

    def fetch(self, path: str, body: Json | None = None) -> Json:
        """The reply to a POST of `body`, or to a GET without one."""
        with self._open(path, body) as response:
            return self._message(response.read())

    def events(self, path: str, body: Json) -> Generator[Json, None, None]:
        """The messages of a streamed reply, sent as server-sent events or as JSON Lines."""
        with self._open(path, body) as response:
            for line in _lines(response.iter_bytes()):
                if line.strip() and not line.startswith((b":", b"event:", b"id:", b"retry:")):
                    yield self._message(line.removeprefix(b"data:").removeprefix(b"error:"))

    def field(self, message: Any, key: str, kind: type[Any]) -> Any:
        """A part of a reply that this kind of server always sends."""
        if not isinstance(message, dict) or not isinstance(message.get(key), kind):
            raise self._unexpected(json.dumps(message))
        return message[key]

    def broke_off(self, how: str = "before its end") -> TransientError:
        return TransientError(f"the reply from {self.name} broke off {how}")

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def _open(self, path: str, body: Json | None) -> Iterator[httpx.Response]:
        if self._client.is_closed:
            raise BackendError(f"the connection to {self.name} is closed")
        try:
            with self._client.stream("POST" if body else "GET", path, json=body) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise OutageError(f"cannot reach {self.name}: {error}") from error
        except httpx.TimeoutException as error:
            message = f"{self.name} sent nothing for {self._timeout:g} s; raise the timeout"
            raise TransientError(message) from error
        except httpx.RequestError as error:
            raise self.broke_off(f"({error})") from error

    def _refusal(self, response: httpx.Response) -> BackendError:
        response.read()
        try:
            said = _error_text(response.json())
        except ValueError:
            said = response.text
        if response.has_redirect_location:
            said = f"moved to {response.headers['location']}"
        kind = _ERROR_BY_STATUS.get(response.status_code, BackendError)
        status = f"{response.status_code} to {response.url.path}"
        return kind(f"{self.name} answered {status}: {_quote(said) or response.reason_phrase}")

    def _message(self, data: bytes) -> Json:
        text = data.decode(errors="replace")
        try:
            message = json.loads(text)
        except ValueError:
            message = None
        if not isinstance(message, dict):
            if text.lstrip().startswith("{"):
                raise self.broke_off("inside a message")
            raise self._unexpected(text)
        if message.get("error"):
            raise TransientError(f"{self.name} failed: {_quote(_error_text(message))}")
        return message

    def _unexpected(self, text: str) -> BackendError:
        return SetupError(f"unexpected reply from {self.name}; check the address: {_quote(text)}")


def parse_url(address: str) -> httpx.URL:
    """A server's base URL. Without a scheme it is plain HTTP."""
    if not isinstance(address, str):
        raise TypeError(f"a server's address is a str, not {type(address).__name__}")
    address = address.strip()
    try:
        url = httpx.URL(address if "://" in address else f"http://{address}")
        is_valid = url.scheme in ("http", "https") and 0 <= (url.port or 0) < 65536
        if is_valid and url.host.encode("idna") and "%" not in url.host and not url.query:
            return url
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise ValueError(f"{address!r} is not a server's address, such as 'http://localhost:8080'")


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    # httpx's own iter_lines also splits at U+2028 and U+0085, which a JSON string may hold.
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines
    yield rest


def _error_text(reply: Any) -> str:
    """Ollama sends {"error": text}, and llama-server {"error": {"message": text}}."""
    for key in ("error", "message"):
        if isinstance(reply, dict):
            reply = reply.get(key, reply)
    return reply if isinstance(reply, str) else json.dumps(reply)


def _quote(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _QUOTED_CHARACTERS else f"{line[:_QUOTED_CHARACTERS]}..."
