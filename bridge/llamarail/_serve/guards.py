"""Who may call the server, and how much they may ask of it."""

import asyncio
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from ipaddress import ip_address

from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Send

from llamarail._serve.wire import ApiError

# A body that comes slowly holds a place in the queue.
BODY_SECONDS = 30
# So does a client that does not read its reply. This is the longest wait for it, in all.
READING_SECONDS = 30
_HOST = re.compile(r"(?:\[(?P<ipv6>[^]]*)\]|(?P<name>[^:]*))(?::[0-9]*)?")


@dataclass(frozen=True)
class Guard:
    # The names that a client may call this machine, beside "localhost" and its addresses.
    hosts: frozenset[str]
    api_key: str | None
    max_body: int

    def check_host(self, request: Request) -> None:
        """Stops DNS rebinding: a page can point its name at this machine, but Host shows it."""
        header = request.headers.get("host", "")
        match = _HOST.fullmatch(header.lower())
        name = (match["ipv6"] or match["name"] or "") if match else ""
        with suppress(ValueError):
            ip_address(name)
            return
        if name.removesuffix(".") not in {"localhost", *self.hosts}:
            message = f"the Host {header!r:.80} is not allowed; the server's --allow-host adds one"
            raise ApiError(HTTPStatus.FORBIDDEN, message)

    def check_key(self, request: Request) -> None:
        if self.api_key is None:
            return
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        is_right = secrets.compare_digest(key.strip().encode("latin-1"), self.api_key.encode())
        if not is_right or scheme.lower() != "bearer":
            message = "the API key is missing or wrong; send it as Authorization: Bearer KEY"
            raise ApiError(HTTPStatus.UNAUTHORIZED, message, code="invalid_api_key")

    async def read_body(self, request: Request) -> bytes:
        """Requiring JSON stops cross-site posts: they need a CORS preflight, which is refused."""
        media_type = request.headers.get("content-type", "").partition(";")[0]
        if media_type.strip().lower() != "application/json":
            message = "the Content-Type must be application/json"
            raise ApiError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, message)
        self._check_size(int(request.headers.get("content-length", 0)))
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for part in request.stream():
                    body += part
                    self._check_size(len(body))
        except TimeoutError:
            message = f"the body did not arrive within {BODY_SECONDS} seconds"
            raise ApiError(HTTPStatus.REQUEST_TIMEOUT, message) from None
        return bytes(body)

    def _check_size(self, size: int) -> None:
        if size > self.max_body:
            message = f"the body is over {self.max_body:,} bytes, the server's --max-body"
            raise ApiError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)


def impatient(send: Send) -> Send:
    """`send` for one reply, which gives up on a client that leaves too much of it unread."""
    seconds_left: float = READING_SECONDS

    async def send_in_time(message: Message) -> None:
        nonlocal seconds_left
        start = time.monotonic()
        try:
            async with asyncio.timeout(seconds_left):
                await send(message)
        except TimeoutError:
            raise ClientDisconnect from None
        seconds_left -= time.monotonic() - start

    return send_in_time


class Queue:
    """Counts the choices that are running or waiting. Only the event loop's thread uses it."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.length = 0

    @contextmanager
    def holding(self, places: int) -> Iterator[None]:
        if self.length + places > self.limit:
            message = f"the queue is full at {self.limit:,}, the server's --max-queue; try again"
            raise ApiError(HTTPStatus.TOO_MANY_REQUESTS, message, code="rate_limit_exceeded")
        self.length += places
        try:
            yield
        finally:
            self.length -= places
