"""Requests to a llama-server, which may be a router of several models."""

from urllib.parse import unquote, urlencode

import httpx

from llamarail._backends.http import Connection, Json, SetupError, parse_url
from llamarail._chat.flow import Flow


class ServerConnection(Connection):
    """An address may end in `?model=NAME`, as a router's own pages do."""

    def __init__(self, address: str, timeout: float | None, api_key: str | None) -> None:
        name = ""
        if isinstance(address, str):
            address, _, name = address.partition("?model=")
        base = parse_url(address)
        # People paste the URL that OpenAI clients take.
        base = base.copy_with(path=base.path.rstrip("/").removesuffix("/v1"))
        super().__init__("llama-server", base, timeout, api_key)
        self._wanted = unquote(name.strip())
        # What a router needs in every request.
        self._routing: Json = {}
        self._properties: Json | None = None

    def properties(self, *, afresh: bool = False) -> Flow[Json]:
        """The model's /props. Ask for them before anything else, as they settle the routing."""
        if self._properties is None or afresh:
            found = yield from self.fetch("/props")
            if found.get("role") == "router":
                self._routing = {"model": (yield from self.card())["id"]}
                found = yield from self.fetch("/props")
            elif self._wanted and not self._routing:
                yield from self.card()  # It would answer with its own model, whatever the name.
            self._properties = found
        return self._properties

    def card(self) -> Flow[Json]:
        """The model's entry in the server's list."""
        cards: list[Json] = self.field((yield from self.fetch("/v1/models")), "data", list)
        wanted = self._routing.get("model", self._wanted)
        for card in cards:
            names = [self.field(card, "id", str), *card.get("aliases", ())]
            if wanted in names or (not wanted and len(cards) == 1):
                return card
        fault = f"has no model {wanted!r}" if wanted else "is a router"
        listed = ", ".join(card["id"] for card in cards) or "none"
        raise SetupError(f"{self.name} {fault}: end its URL in ?model=NAME. Its models: {listed}")

    def _open(self, path: str, body: Json | None) -> Flow[httpx.Response]:
        if body:
            return super()._open(path, body | self._routing)
        return super()._open(f"{path}?{urlencode(self._routing)}".removesuffix("?"), None)
