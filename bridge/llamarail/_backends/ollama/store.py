"""Finds the weights of an installed model in Ollama's store, without asking its server."""

import json
import os
import re
from pathlib import Path

from llamarail._errors import BackendError

_DEFAULT_REGISTRY = "registry.ollama.ai"
_DEFAULT_NAMESPACE = "library"
_WEIGHTS = "application/vnd.ollama.image.model"
# Where Ollama's Linux installer has its service keep the models.
_SERVICE_STORE = "/usr/share/ollama/.ollama/models"

_NAME = re.compile(
    r"""(?:https?://)?
        (?: (?:(?P<registry>\w[\w.:-]*)/)? (?P<namespace>\w[\w-]*)/ )?
        (?P<model>\w[\w.-]*) (?::(?P<tag>\w[\w.-]*))?""",
    re.VERBOSE | re.ASCII,
)
_DIGEST = re.compile(r"sha256[:-]([0-9a-fA-F]{64})")


def model_blob(name: str) -> Path:
    """The GGUF file of a model named as in `ollama list`: `[[registry/]namespace/]model[:tag]`."""
    wanted = _full_name(name)
    stores = _stores()
    installed: list[str] = []
    for store in stores:
        for parts, manifest in _manifests(store).items():
            # Ollama ignores case in names.
            if "/".join(parts).lower() == "/".join(wanted).lower():
                return _weights(name, manifest, store)
            installed.append(_short_name(*parts))
    raise BackendError(
        f"Ollama has no model {name!r} in {' or '.join(map(str, stores))} "
        f"(installed: {', '.join(sorted(installed)) or 'none'}); "
        "pull it, or set OLLAMA_MODELS to the folder that the server uses"
    )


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


def _weights(name: str, manifest: Path, store: Path) -> Path:
    try:
        layers = json.loads(manifest.read_bytes())["layers"] or ()
        digests = [_DIGEST.fullmatch(it["digest"]) for it in layers if it["mediaType"] == _WEIGHTS]
    except OSError as error:
        raise BackendError(f"cannot read {manifest}: {error.strerror}") from error
    except (ValueError, LookupError, TypeError) as error:
        raise BackendError(f"{manifest} is damaged; pull {name!r} again") from error
    if not digests or not digests[0]:
        raise BackendError(f"the Ollama model {name!r} has no GGUF weights on this machine")
    blob = store / "blobs" / f"sha256-{digests[0][1]}"
    if not os.access(blob, os.R_OK):
        raise BackendError(f"the weights of {name!r} are missing or unreadable: {blob}")
    return blob
