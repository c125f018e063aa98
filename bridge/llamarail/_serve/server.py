"""Runs the application on a socket, until a signal stops it."""

import signal
import socket

import uvicorn
from starlette.types import ASGIApp

_BACKLOG = 2048


def listen(host: str, port: int) -> socket.socket:
    family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    listener = socket.create_server(address, family=family, backlog=_BACKLOG)
    # Connections inherit this. Without it, each small write of a stream may wait for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}/v1" if ":" in host else f"http://{host}:{port}/v1"


def run(app: ASGIApp, listener: socket.socket) -> None:
    """After SIGTERM or Ctrl-C it takes no new request, and finishes those that it has."""
    config = uvicorn.Config(
        app, lifespan="off", ws="none", log_level="error", proxy_headers=False, backlog=_BACKLOG
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal again when it is done, which would skip the caller's clean-up.
    previous = signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    try:
        server.run([listener])
    finally:
        signal.signal(signal.SIGTERM, previous)
