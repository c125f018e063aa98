"""Finds the weights of an installed model in Ollama's store, without asking its server."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from llamarail._errors import BackendError

_DEFAULT_REGISTRY = "registry.ollama.ai"
_DEFAULT_NAMESPACE = "library"
_WEIGHTS = "application/vnd.ollama.image.model"
_ADAPTER = "application/vnd.ollama.image.adapter"
_PROJECTOR = "application/vnd.ollama.image.projector"
# Keys that only Ollama's converter writes, after the architecture's name. llama.cpp ignores them.
_OLLAMA_KEYS = (
    "vision.block_count",
    "rope.global.freq_base",
    "rope.scaling.beta_fast",
    "rope.swa.freq_base",
)
# Where Ollama's Linux installer has its service keep the models.
_SERVICE_STORE = "/usr/share/ollama/.ollama/models"

_NAME = re.compile(
    r"""(?:https?://)?
        (?: (?:(?P<registry>\w[\w.:-]*)/)? (?P<namespace>\w[\w-]*)/ )?
        (?P<model>\w[\w.-]*) (?::(?P<tag>\w[\w.-]*))?""",
    re.VERBOSE | re.ASCII,
)
_DIGEST = re.compile(r"sha256[:-]([0-9a-fA-F]{64})")


@dataclass(frozen=True)
class StoredModel:
    name: str
    weights: Path
    # Whether the file has the size that the manifest gives.
    is_whole: bool
    adapters: list[Path]
    projector: Path | None

    def why_unloadable(self, error: Exception) -> str:
        if not self.is_whole:
            return f"the weights of {self.name!r} are cut short, so pull it again: {self.weights}"
        return (
            f"{self.name!r} probably needs Ollama's own patches to llama.cpp, as most recent "
            f"families do. {self._advice}, or download the model as a plain GGUF file. ({error})"
        )

    def adapter(self) -> str | None:
        if len(self.adapters) > 1:
            raise BackendError(
                f"{self.name!r} has several adapters, and only one can be applied. {self._advice}."
            )
        return str(self.adapters[0]) if self.adapters else None

    def why_unlike(self, metadata: Mapping[str, str], chat_template: str | None) -> str | None:
        """Why the weights by themselves would answer otherwise than the model that Ollama runs."""
        kind = metadata.get("general.architecture")
        has_old_tokenizer = kind == "gemma4" and metadata.get("tokenizer.ggml.model") == "llama"
        if has_old_tokenizer or any(f"{kind}.{key}" in metadata for key in _OLLAMA_KEYS):
            return (
                f"{self.name!r} needs Ollama's own patches to llama.cpp, and may write nonsense "
                f"without them. {self._advice}, or download the model as a plain GGUF file."
            )
        if not (chat_template or metadata.get("tokenizer.chat_template")):
            return (
                f"{self.name!r} has no chat template in its weights. {self._advice}, or pass "
                "chat_template."
            )
        return None

    @property
    def _advice(self) -> str:
        return f"Run it with Ollama({self.name!r})"


def find_model(name: str) -> StoredModel:
    """A model named as in `ollama list`: `[[registry/]namespace/]model[:tag]`."""
    wanted = _full_name(name)
    stores = _stores()
    installed: list[str] = []
    for store in stores:
        for parts, manifest in _manifests(store).items():
            # Ollama ignores case in names.
            if "/".join(parts).lower() == "/".join(wanted).lower():
                return _read_manifest(name, manifest, store)
            installed.append(_short_name(*parts))
    raise BackendError(
        f"Ollama has no model {name!r} in {' or '.join(map(str, stores))} "
        f"(installed: {', '.join(sorted(installed)) or 'none'}); "
        "pull it, or set OLLAMA_MODELS to the folder that the server uses"
    )


def canonical_name(name: str) -> str:
    """The same for every spelling of one model's name."""
    return (_short_name(*_full_name(name)) if _NAME.fullmatch(name) else name).lower()


def ollama_variable(name: str) -> str:
    """An environment variable as Ollama reads it, without spaces or quotes around it."""
    return os.environ.get(name, "").strip().strip("\"'")


def _full_name(name: str) -> tuple[str, str, str, str]:
    if not isinstance(name, str):
        raise TypeError(f"the name of an Ollama model is a str, not {type(name).__name__}")
    match = _NAME.fullmatch(name)
    if not match:
        raise ValueError(f"{name!r} is not the name of an Ollama model, such as 'llama3.2:1b'")
    return (
        match["registry"] or _DEFAULT_REGISTRY,
        match["namespace"] or _DEFAULT_NAMESPACE,
        match["model"],
        match["tag"] or "latest",
    )


def _short_name(registry: str, namespace: str, model: str, tag: str) -> str:
    name = f"{registry}/{namespace}/{model}:{tag}"
    default = f"{_DEFAULT_REGISTRY}/"
    return name.removeprefix(f"{default}{_DEFAULT_NAMESPACE}/").removeprefix(default)


def _stores() -> list[Path]:
    if chosen := ollama_variable("OLLAMA_MODELS"):
        return [Path(os.path.expanduser(chosen))]
    return [Path(os.path.expanduser("~/.ollama/models")), Path(_SERVICE_STORE)]


def _manifests(store: Path) -> dict[tuple[str, ...], Path]:
    try:
        return {path.parts[-4:]: path for path in (store / "manifests").glob("*/*/*/*")}
    except OSError as error:
        raise BackendError(f"cannot read Ollama's models in {store}: {error.strerror}") from error


def _read_manifest(name: str, manifest: Path, store: Path) -> StoredModel:
    try:
        layers = json.loads(manifest.read_bytes())["layers"] or ()
        weights, adapters, projectors = (
            {
                store / "blobs" / f"sha256-{digest[1]}": layer.get("size")
                for layer in layers
                if layer["mediaType"] == kind and (digest := _DIGEST.fullmatch(layer["digest"]))
            }
            for kind in (_WEIGHTS, _ADAPTER, _PROJECTOR)
        )
    except OSError as error:
        raise BackendError(f"cannot read {manifest}: {error.strerror}") from error
    except (ValueError, LookupError, TypeError) as error:
        raise BackendError(f"{manifest} is damaged; pull {name!r} again") from error
    if not weights:
        raise BackendError(f"the Ollama model {name!r} has no GGUF weights on this machine")
    blob, size = next(iter(weights.items()))
    if not os.access(blob, os.R_OK):
        raise BackendError(f"the weights of {name!r} are missing or unreadable: {blob}")
    is_whole = blob.stat().st_size >= (size or 0)
    return StoredModel(name, blob, is_whole, list(adapters), next(iter(projectors), None))
