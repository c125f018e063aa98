"""Images as tokens, so that the scheduler and the cache treat them as they do text.

Each tile of each image has a negative number of its own, and none is used twice. So two prompts
share a prefix only as far as their pictures are the same. A tile has a token for each cache cell.
Under M-RoPE it takes fewer positions than cells, and the rest are `NO_POSITION`:

    [27, 91, -5, -5, -1, -1, 30]    a tile of four cells and two positions, between text
"""

from collections import OrderedDict
from functools import lru_cache
from itertools import count
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from llama_cpp import Llama

from llamarail._backends.llama import native
from llamarail._backends.llama.access import access_to
from llamarail._backends.llama.cache import NO_POSITION
from llamarail._images import Image

# The encoded tiles that are kept for a further question.
_EMBEDDING_BYTES = 2**28
# The tiles of one image take up to 50 MB before they are encoded.
_TILED_IMAGES, _REMEMBERED_IMAGES = 12, 1024
_numbers = count(NO_POSITION - 1, -1)


class TileOf(NamedTuple):
    vision: "Vision"
    image: Image
    # Its place among the image's tiles and runs of tokens.
    place: int

    def read_into(self, context: native.Context, sequence: int, position: int) -> int:
        """Give the number of cells that it took, or 0 if there is no room."""
        tile, embeddings = self.vision.encoded(self)
        return tile.size * context.decode_tile(tile, embeddings, sequence, position)


class Vision:
    """A model's projector, which is loaded when it is first needed."""

    def __init__(self, llm: Llama, path: Path) -> None:
        self.path, self._llm = path, llm
        self._lock = Lock()
        self._projector: native.Projector | None = None
        self._tiles = lru_cache(_TILED_IMAGES)(self._tiled)
        self._tokens: OrderedDict[bytes, list[list[int]]] = OrderedDict()
        self._embeddings: OrderedDict[tuple[bytes, int], native.Logits] = OrderedDict()
        access_to(llm).dependents.add(self)

    def load(self) -> native.Projector:
        with self._lock:
            self._projector = self._projector or native.Projector(self._llm, str(self.path))
            return self._projector

    def tokenize(self, image: Image) -> tuple[list[int], dict[int, TileOf]]:
        """Its tokens, and the tile that each negative one stands for."""
        if (runs := self._tokens.get(image.digest)) is None:
            runs = [it if isinstance(it, list) else _cells(it) for it in self._tiles(image)]
            with self._lock:
                runs = self._tokens.setdefault(image.digest, runs)
                if len(self._tokens) > _REMEMBERED_IMAGES:
                    self._tokens.popitem(last=False)
        tiles = {
            run[0]: TileOf(self, image, at) for at, run in enumerate(runs) if run and run[0] < 0
        }
        return [token for run in runs for token in run], tiles

    def encoded(self, wanted: TileOf) -> tuple[native.Tile, native.Logits]:
        """Only the scheduler calls this, so one thread at a time does."""
        tile, key = self._tiles(wanted.image)[wanted.place], (wanted.image.digest, wanted.place)
        assert isinstance(tile, native.Tile)
        kept = self._embeddings
        embeddings = kept[key] = kept.pop(key) if key in kept else self.load().encode(tile)
        while sum(it.nbytes for it in kept.values()) > _EMBEDDING_BYTES:
            kept.popitem(last=False)
        return tile, embeddings

    def close(self) -> None:
        self._tiles.cache_clear()
        self._embeddings.clear()
        if self._projector:
            self._projector.close()
            self._projector = None

    def forget_threads(self) -> bool:
        self._lock = Lock()
        return False

    def _tiled(self, image: Image) -> list[list[int] | native.Tile]:
        pixels = image.pixels()
        return self.load().tiles(pixels.width, pixels.height, pixels.tobytes())


def _cells(tile: native.Tile) -> list[int]:
    return [next(_numbers)] * tile.positions + [NO_POSITION] * (tile.size - tile.positions)
