"""JSON over HTTP, with every way of failing turned into a `BackendError`."""

import ipaddress
import json
import re
from collections import deque
from collections.abc import AsyncGenerator, Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import httpx

from llamarail._backends.drivers import Close, Read, adrive, drive
from llamarail._chat.flow import Flow
from llamarail._errors import BackendError
from llamarail._tasks.request import LongPromptError

Json = dict[str, Any]

DEFAULT_TIMEOUT = 600.0
_CONNECT_TIMEOUT = 10.0
_QUOTED_CHARACTERS = 300


class StatusError(BackendError):
    """A failure that may have come with an HTTP status."""

    status: int | None = None


class TransientError(StatusError):
    """A fault that may pass, so the same request is worth sending again."""


class OutageError(TransientError):
    """The server is down, starting or full, whatever the request."""


class SetupError(StatusError):
    """The address, key or model name is wrong, so every request will fail."""


class _OverflowError(StatusError, LongPromptError):
    """The server says that the prompt does not fit its context."""


# As llama-server and Ollama word it.
_OVERFLOW = re.compile("exceeds the (available )?context")
_ERROR_BY_STATUS: Mapping[int, type[StatusError]] = {
    **dict.fromkeys((301, 302, 307, 308, 401, 403, 404, 405, 501), SetupError),
    **dict.fromkeys((408, 500, 504), TransientError),
    **dict.fromkeys((429, 502, 503), OutageError),
}


class Connection:
    """Requests to one server, as flows. Any number of threads may share it."""

    def __init__(
        self, product: str, url: httpx.URL, timeout: float | None, api_key: str | None = None
    ) -> None:
        if timeout is not None and not 0 < timeout < 1e9:
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
        if api_key and not (api_key.isascii() and api_key.strip().isprintable()):
            raise ValueError("the API key must be printable ASCII")
        self.url = str(url.copy_with(userinfo=b"")).rstrip("/")
        self.name = f"{product} at {redacted(self.url)}"
        self._secrets = [secret for secret in (url.password, (api_key or "").strip()) if secret]
        self._timeout = timeout
        # A proxy would reach its own machine, not this one.
        trusts_environment = not is_loopback(url.host)
        self._options: Json = {
            "base_url": url,
            "headers": {"Authorization": f"Bearer {api_key.strip()}"} if api_key else None,
            "timeout": httpx.Timeout(timeout, connect=_CONNECT_TIMEOUT),
            # A server may close an idle connection just as a request is sent on it.
            "limits": httpx.Limits(max_connections=None, max_keepalive_connections=0),
            "trust_env": trusts_environment,
            # Loading the certificates is most of the cost of a new client.
            "verify": httpx.create_ssl_context(trust_env=trusts_environment),
        }
        self._client = httpx.Client(**self._options)

    def run(self, flow: Flow[None]) -> Generator[Any, None, None]:
        return drive(flow, self._client)

    def arun(self, flow: Flow[None]) -> AsyncGenerator[Any, None]:
        # An async client belongs to one event loop, and there are no connections to keep.
        return adrive(flow, httpx.AsyncClient(**self._options))

    def fetch(self, path: str, body: Json | None = None) -> Flow[Json]:
        """The reply to a POST of `body`, or to a GET without one."""
        response = yield from self._open(path, body)
        return self.message((yield from self._read_all(response)))

    def stream(self, path: str, body: Json) -> Flow["Messages"]:
        return Messages(self, (yield from self._open(path, body)))

    def read(self, response: httpx.Response) -> Flow[bytes | None]:
        self._check_open()
        with self._naming_faults(has_replied=True):
            chunk: bytes | None = yield Read(response)
        return chunk

    def message(self, data: bytes) -> Json:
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
            raise TransientError(f"{self.name} failed: {self._quote(_error_text(message))}")
        return message

    def field(self, message: Any, key: str, kind: type[Any]) -> Any:
        """A part of a reply that this kind of server always sends."""
        if not isinstance(message, dict) or not isinstance(message.get(key), kind):
            raise self._unexpected(json.dumps(message))
        return message[key]

    def broke_off(self, how: str = "before its end") -> TransientError:
        return TransientError(f"the reply from {self.name} broke off {how}")

    def close(self) -> None:
        self._client.close()

    def _check_open(self) -> None:
        if self._client.is_closed:
            raise BackendError(f"the connection to {self.name} is closed")

    def _open(self, path: str, body: Json | None) -> Flow[httpx.Response]:
        self._check_open()
        request = self._client.build_request("POST" if body else "GET", path, json=body)
        with self._naming_faults(has_replied=False):
            response: httpx.Response = yield request
        if not response.is_success:
            raise self._refusal(response, path, (yield from self._read_all(response)))
        return response

    def _read_all(self, response: httpx.Response) -> Flow[bytes]:
        chunks = []
        while (chunk := (yield from self.read(response))) is not None:
            chunks.append(chunk)
        return b"".join(chunks)

    @contextmanager
    def _naming_faults(self, *, has_replied: bool) -> Iterator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise OutageError(f"cannot reach {self.name}: {error}") from error
        except httpx.TimeoutException as error:
            message = f"{self.name} sent nothing for {self._timeout:g} s; raise the timeout"
            raise TransientError(message) from error
        except httpx.RequestError as error:
            if has_replied:
                raise self.broke_off(f"({error})") from error
            # A port forward accepts connections even while nothing stands behind it.
            raise OutageError(f"cannot reach {self.name}: it hung up ({error})") from error

    def _refusal(self, response: httpx.Response, path: str, data: bytes) -> StatusError:
        said = data.decode(errors="replace")
        if response.has_redirect_location:
            place = httpx.URL(response.headers["location"])
            is_elsewhere = place.is_absolute_url or place.query or place.fragment
            said = f"moved to {redacted(str(place)) if is_elsewhere else place}"
        else:
            with suppress(ValueError):
                said = _error_text(json.loads(said))
        status, cause = response.status_code, self._quote(said) or response.reason_phrase
        is_overflow = status == 400 and _OVERFLOW.search(cause)
        error = (_OverflowError if is_overflow else _ERROR_BY_STATUS.get(status, StatusError))(
            f"{self.name} answered {status} to {path}: {cause}"
        )
        error.status = status
        return error

    def _unexpected(self, text: str) -> BackendError:
        said = self._quote(text)
        return SetupError(f"unexpected reply from {self.name}; check the address: {said}")

    def _quote(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        line = " ".join(text.split())
        return line if len(line) <= _QUOTED_CHARACTERS else f"{line[:_QUOTED_CHARACTERS]}..."


class Messages:
    """A streamed reply, sent as server-sent events or as JSON Lines."""

    def __init__(self, connection: Connection, response: httpx.Response) -> None:
        self._connection = connection
        self._response = response
        self._lines: deque[bytes] = deque()
        # The start of the next line, or None at the end of the reply.
        self._rest: bytes | None = b""

    def close(self) -> Flow[None]:
        yield Close(self._response)

    def next(self) -> Flow[Json | None]:
        """The next message, or None if there are no more."""
        while True:
            while self._lines:
                line = self._lines.popleft()
                if line.strip() and not line.startswith((b":", b"event:", b"id:", b"retry:")):
                    data = line.removeprefix(b"data:").removeprefix(b"error:")
                    return self._connection.message(data)
            if self._rest is None:
                return None
            chunk = yield from self._connection.read(self._response)
            # httpx's own iter_lines also splits at U+2028 and U+0085, which a JSON string may hold.
            self._lines += (self._rest + (chunk or b"")).split(b"\n")
            self._rest = None if chunk is None else self._lines.pop()


def _error_text(reply: Any) -> str:
    """Ollama sends {"error": text}, and llama-server {"error": {"message": text}}."""
    for key in ("error", "message"):
        if isinstance(reply, dict):
            reply = reply.get(key, reply)
    return reply if isinstance(reply, str) else json.dumps(reply)


def parse_url(address: str) -> httpx.URL:
    """A server's base URL. Without a scheme it is plain HTTP."""
    if not isinstance(address, str):
        raise TypeError(f"a server's address is a str, not {type(address).__name__}")
    address = address.strip()
    try:
        url = httpx.URL(address if "://" in address else f"http://{address}")
        is_valid = url.scheme in ("http", "https") and 0 <= (url.port or 0) < 65536
        # An "@" after the host means that a "/" or "#" in the password was read as the host's end.
        is_valid &= not url.query and "@" not in url.path + url.fragment
        if is_valid and url.host.encode("idna") and "%" not in url.host:
            return url.copy_with(fragment=None)
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise ValueError(
        f"{redacted(address)!r} is not a server's address, such as 'http://localhost:8080'"
    )


def redacted(address: str) -> str:
    """An address, valid or not, with only its scheme, host and port left to see."""
    scheme = re.match(r"(?:\w+://)?", address)
    assert scheme
    credentials, _, rest = address[scheme.end() :].rpartition("@")
    if re.search(r"[?#]", credentials):  # The "@" may be in a query, with more of it to follow.
        rest = ""
    return scheme[0] + "***@" * bool(credentials) + re.sub(r"(?s)([/?#]).+", r"\1***", rest)


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified
