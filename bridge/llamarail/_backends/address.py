"""Reads a server's address, and shows it without the secrets that it may hold."""

import ipaddress
import re

import httpx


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
