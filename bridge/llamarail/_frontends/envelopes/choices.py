"""Reads `tool_choice`."""

from typing import Any, Literal, NamedTuple

from llamarail._frontends.envelopes.fields import Fields

Mode = Literal["none", "auto", "required"]

_MODES: dict[str, Mode] = {
    "none": "none",
    "auto": "auto",
    "validated": "auto",
    "mode_unspecified": "auto",
    "required": "required",
    "any": "required",
}


class ToolChoice(NamedTuple):
    mode: Mode
    # The only tools that may be called, or None for all.
    names: tuple[str, ...] | None = None
    # A choice of one function by name asks for exactly one call.
    is_one_call: bool = False


def choice_beside(options: Any) -> Any:
    """The choice that an envelope holds beside its list of tools, or None."""
    config = Fields(options).inside("config").inside("tool_config")
    return config.get("tool_choice", "function_calling_config")


def read_tool_choice(choice: Any) -> ToolChoice:
    """Raises `ValueError` for what no API sends."""
    if choice is None:
        return ToolChoice("auto")
    fields = Fields(choice).inside("tool_config")
    fields = fields.inside("tool_choice", "function_calling_config", "allowed_tools")
    if name := _name_in(fields):
        return ToolChoice("required", (name,), is_one_call=True)
    allowed = fields.get("allowed_function_names") or fields.get("tools")
    word = choice if isinstance(choice, str) else fields.get("mode", "type")
    if word is None:  # Bedrock's mode is the only key, as in {"any": {}}.
        word = "auto" if allowed else next(iter(fields.given), None)
    mode = _MODES.get(word.lower()) if isinstance(word, str) else None
    if mode is None or not isinstance(allowed, list | tuple | None):
        raise ValueError(
            f'tool_choice must be "none", "auto", "required" or a function, not {choice!r:.80}'
        )
    if allowed is None:
        return ToolChoice(mode)
    names = (_name_in(Fields(tool)) or str(tool) for tool in allowed)
    return ToolChoice(mode, tuple(names))


def _name_in(fields: Fields) -> str | None:
    name = fields.inside("function", "tool", "custom").get("name")
    return name if isinstance(name, str) else None
