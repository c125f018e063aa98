"""What the writers of the two APIs' replies have in common."""

from abc import ABC, abstractmethod

from llamarail._openai.choice import Event
from llamarail._openai.request import Json


class Writer(ABC):
    """Builds one reply. A stream sends what `add` gives; otherwise `whole` is sent at the end."""

    @abstractmethod
    def add(self, index: int, event: Event) -> list[Json]:
        """Take an event of one choice, and give the messages that it adds to a stream."""

    @abstractmethod
    def whole(self) -> Json: ...

    @abstractmethod
    def failure(self, error: Json) -> Json:
        """The message that ends a stream which has failed."""
