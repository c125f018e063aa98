"""What decides a batch's answers, beside its constraint and its rows.

Each setting is kept as a short hash, so that a refusal can name it and no text is given away.
"""

from argparse import Namespace
from collections.abc import Iterable, Mapping

from llamarail._cli.batch.stamps import digest
from llamarail._learning.learned import contents_of
from llamarail._model_files import fingerprint, projector_named
from llamarail._tasks.settings import Options, Settings

MODEL = "model"


def option_hashes(arguments: Namespace, options: Options) -> dict[str, str]:
    """By flag, those that are not at their defaults."""
    settings = Settings(**options)
    # A budget changes an answer only by closing it. Otherwise the row fails.
    closes = settings.on_limit == "close"
    # The defaults are spelled out, so that a stamp keeps its meaning if the library's change.
    values_and_defaults: dict[str, tuple[object, object]] = {
        "system": (arguments.system, None),
        "instruction": (settings.instruction or None, None),
        "examples": (list(settings.examples), []),
        "learned": (settings.learned and contents_of(settings.learned).as_data(), None),
        "locale": (settings.locale, None),
        "temperature": (settings.temperature, 0),
        "top-k": (settings.top_k, 40),
        "top-p": (settings.top_p, 0.95),
        "min-p": (settings.min_p, 0.05),
        "repeat-penalty": (settings.repeat_penalty, 1),
        "seed": (settings.seed, None),
        "no-describe": (not settings.describe, False),
        "thinking": (settings.thinks, False),
        "thinking-budget": (settings.thinking_budget, None),
        "thinking-end": (settings.thinking_end, None),
        "mmproj": (arguments.mmproj and fingerprint(projector_named(arguments.mmproj)), None),
        "engine": (arguments.engine or "masks", "masks"),
        "on-limit": (settings.on_limit, "raise"),
        "max-tokens": (settings.max_tokens if closes else None, None),
        "context": (arguments.context if closes else None, None),
    }
    return {
        flag: short_hash(value)
        for flag, (value, default) in values_and_defaults.items()
        if value != default
    }


def short_hash(value: object) -> str:
    return digest(value, sort_keys=True)[:8]


def spelled(hashes: Mapping[str, str]) -> str:
    return ",".join(f"{name}={hashes[name]}" for name in sorted(hashes))


def differences(recorded: Iterable[str], hashes: Mapping[str, str]) -> list[str]:
    """The settings in which some stamps differ from these. A model that is unknown is in none."""
    names = set()
    for text in filter(None, recorded):
        earlier = dict(part.partition("=")[::2] for part in text.split(","))
        names |= {name for name, _ in earlier.items() ^ hashes.items()}
    model = ["the model"] if MODEL in names and MODEL in hashes else []
    return [*model, *(f"--{name}" for name in sorted(names - {MODEL}))]
