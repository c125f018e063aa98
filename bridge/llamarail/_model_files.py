"""Finds a model's GGUF file: on this machine by its path, or on Hugging Face by its name."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

from llamarail._errors import BackendError
from llamarail._packages import naming_missing_packages

_PREFIX = re.compile(r"hf:(//)?|(https://)?(hf|huggingface)\.co/")
_NAME = re.compile(r"[\w.-]+/[\w.-]+(?<!\.gguf)(:[\w./+-]+)?")
_SPLIT = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)")
_QUANTISATION = re.compile(r"(?i)(?<![^-./_])((UD-)?[IT]?Q\d\w*|B?F16|F32|MXFP4\w*)(?=[.-])")
# As in llama.cpp's -hf: what to take if no quantisation is named, and what is not a model.
_PREFERRED = ("Q4_K_M", "Q8_0")
_NOT_A_MODEL = re.compile("imatrix|mmproj|mtp-|dflash-|eagle3-|dspark-")
# After this long with no answer from the hub, the cache is used.
_PATIENCE_SECONDS = 10
# A batch's stamps and learned tasks depend on these, so they must never change.
_BLOCKS, _BLOCK_BYTES = 128, 4096


class NoModelError(BackendError):
    """There is no such file, repository or quantisation."""


def model_file(model: str | os.PathLike[str]) -> Path:
    """The file to open, which for a split model is the first. A name may start a download."""
    if (name := hub_name(model)) is not None:
        with naming_missing_packages():
            return model_file(*_downloaded(name, _chosen))
    path = Path(model).expanduser()
    if not path.is_file():
        raise NoModelError(
            f"there is no model file at {path}; a model on Hugging Face is named as hf:OWNER/REPO"
        )
    parts = [path.with_name(name) for name in _parts_of(path.name)]
    if missing := [part for part in parts if not part.is_file()]:
        raise NoModelError(
            f"{path} is one part of a model, whose part {missing[0].name} is missing"
        )
    return parts[0]


def projector_file(model: str | os.PathLike[str]) -> Path | None:
    """The projector in the repository of a model's name, if it has one. It is downloaded."""
    if (name := hub_name(model)) is None:
        return None
    with naming_missing_packages():
        return next(iter(_downloaded(name, _chosen_projector)), None)


def projector_named(given: str | os.PathLike[str]) -> Path:
    """By its own path, or by the name of its model."""
    path = projector_file(given) if hub_name(given) else Path(given).expanduser()
    if not (path and path.is_file()):
        raise NoModelError(f"there is no projector file at {given}")
    return path


def fingerprint(path: str | os.PathLike[str]) -> str:
    """A hash of the size and of blocks from all over, since the whole may be gigabytes."""
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        checksum = hashlib.sha256(str(size).encode())
        for number in range(_BLOCKS):
            file.seek(max(size - _BLOCK_BYTES, 0) * number // (_BLOCKS - 1))
            checksum.update(file.read(_BLOCK_BYTES))
    return checksum.hexdigest()


def hub_name(model: str | os.PathLike[str]) -> str | None:
    """`OWNER/REPO[:QUANT]`, unless the model is given by a path."""
    prefix = _PREFIX.match(given := os.fspath(model))
    if not prefix or os.path.exists(given):
        return None
    if not _NAME.fullmatch(name := given[prefix.end() :]):
        raise NoModelError(f"{given} is neither a file nor a name such as hf:OWNER/REPO:Q4_K_M")
    return name


def _downloaded(name: str, choose: Callable[[str, Iterable[str], str], str | None]) -> list[Path]:
    """The file that is chosen among a repository's, if any is. Its other parts come too."""
    from huggingface_hub import errors, hf_hub_download, model_info

    repository = name.partition(":")[0]
    # The errors of its HTTP library differ between its releases, so all are caught.
    try:
        siblings = model_info(repository, timeout=_PATIENCE_SECONDS).siblings or ()
    except errors.RepositoryNotFoundError as error:
        raise NoModelError(
            f"Hugging Face has no repository {repository} that you can read. Check the name, or "
            "for a private or gated one, set HF_TOKEN"
        ) from error
    except Exception as error:
        if not (cached := _cached_files(repository)):
            raise BackendError(f"{repository} is not in the cache, and: {_line(error)}") from error
        chosen = choose(name, cached, "the hub cannot be reached, and the cache")
        return [cached[chosen]] if chosen else []
    chosen = choose(name, (it.rfilename for it in siblings), "the repository")
    try:
        files = [hf_hub_download(repository, it) for it in _parts_of(chosen)] if chosen else []
    except Exception as error:
        raise BackendError(f"cannot get {name}: {_line(error)}") from error
    return list(map(Path, files[:1]))


def _line(error: Exception) -> str:
    return " ".join(str(error).split())


def _cached_files(repository: str) -> dict[str, Path]:
    """By name, each from the newest revision that has it."""
    from huggingface_hub import CacheNotFound, scan_cache_dir

    try:
        repositories = scan_cache_dir().repos
    except CacheNotFound:
        return {}
    return {
        file.file_path.relative_to(revision.snapshot_path).as_posix(): file.file_path
        for cached in repositories
        if (cached.repo_type, cached.repo_id) == ("model", repository)
        for revision in sorted(
            cached.revisions, key=lambda it: ("main" in it.refs, it.last_modified)
        )
        for file in revision.files
    }


def _chosen(name: str, files: Iterable[str], holder: str) -> str:
    """The model that a name stands for among some files, or its first part."""
    usable = (it for it in files if not _NOT_A_MODEL.search(PurePosixPath(it).name))
    models = sorted(it for it in usable if it.endswith(".gguf") and it == _parts_of(it)[0])
    if not models:
        advice = "Such files are often in a repository that ends in -GGUF"
        raise NoModelError(f"{name}: {holder} has no GGUF model. {advice}")
    tag = name.partition(":")[2]
    if chosen := _choose(models, None if tag == "latest" else tag):  # Ollama's word for no tag.
        return chosen
    tags = (found[1] if (found := _QUANTISATION.search(it)) else it for it in models)
    raise NoModelError(f"{name}: {holder} has no {tag}; it has {', '.join(dict.fromkeys(tags))}")


def _chosen_projector(name: str, files: Iterable[str], holder: str) -> str | None:
    """The one with the model's quantisation, or else at half precision."""
    projectors = sorted(it for it in files if re.search(r"mmproj[^/]*\.gguf$", it))
    tags = filter(None, (name.partition(":")[2], "F16", "Q8_0"))
    return next(filter(None, (_choose(projectors, tag) for tag in (*tags, None))), None)


def _choose(files: list[str], tag: str | None) -> str | None:
    """A tag is a whole word of a file's path, so that F16 is not BF16. A file's name serves too."""
    for wanted in [tag] if tag else _PREFERRED:
        word = re.compile(rf"(^|[-./_]){re.escape(wanted)}([.-]|$)", re.IGNORECASE)
        if found := next(filter(word.search, files), None):
            return found
    return files[0] if files and not tag else None


def _parts_of(file: str) -> list[str]:
    if not (split := _SPLIT.search(file)) or not int(split[2]):
        return [file]
    count = int(split[2])
    return [_SPLIT.sub(f"-{number:05}-of-{count:05}", file) for number in range(1, count + 1)]
