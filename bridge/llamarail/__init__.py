"""Make local models write only what a regex, Pydantic type, JSON Schema or grammar allows."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from llamarail._errors import (
    BackendError,
    ConstraintError,
    LlamarailError,
    LlamarailWarning,
    OutputError,
    TruncatedError,
)
from llamarail._packages import naming_missing_packages as _naming_missing_packages
from llamarail._quote import Quote, Quoted

# These load on first use, so that a program pays only for the dependencies that it needs.
_LAZY_MODULES = {
    "Backend": "_backends.base",
    "Completion": "_tasks.results",
    "Constraint": "_constraint",
    "Document": "_documents.document",
    "Learned": "_learning.learned",
    "LlamaCpp": "_backends.llama.backend",
    "LlamaServer": "_backends.server.backend",
    "Matcher": "_engine.matcher",
    "Ollama": "_backends.ollama.backend",
    "Partial": "_tasks.results",
    "Reply": "_tasks.results",
    "Report": "_learning.report",
    "ToolCall": "_frontends.tool_call",
    "Vocabulary": "_engine.vocabulary",
    "chat_handler": "_openai.handler",
    "choice": "_constraint",
    "from_fsm": "_constraint",
    "gbnf": "_constraint",
    "json_schema": "_constraint",
    "lark": "_constraint",
    "regex": "_constraint",
    "repeat": "_constraint",
    "template": "_constraint",
    "tools": "_constraint",
    "typed": "_constraint",
}

if TYPE_CHECKING:
    from llamarail._backends.base import Backend
    from llamarail._backends.llama.backend import LlamaCpp
    from llamarail._backends.ollama.backend import Ollama
    from llamarail._backends.server.backend import LlamaServer
    from llamarail._constraint import (
        Constraint,
        choice,
        from_fsm,
        gbnf,
        json_schema,
        lark,
        regex,
        repeat,
        template,
        tools,
        typed,
    )
    from llamarail._documents.document import Document
    from llamarail._engine.matcher import Matcher
    from llamarail._engine.vocabulary import Vocabulary
    from llamarail._frontends.tool_call import ToolCall
    from llamarail._learning.learned import Learned
    from llamarail._learning.report import Report
    from llamarail._openai.handler import chat_handler
    from llamarail._tasks.results import Completion, Partial, Reply
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with _naming_missing_packages():
            globals()[name] = getattr(_import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Backend",
    "BackendError",
    "Completion",
    "Constraint",
    "ConstraintError",
    "Document",
    "Learned",
    "LlamaCpp",
    "LlamaServer",
    "LlamarailError",
    "LlamarailWarning",
    "Matcher",
    "Ollama",
    "OutputError",
    "Partial",
    "Quote",
    "Quoted",
    "Reply",
    "Report",
    "ToolCall",
    "TruncatedError",
    "Vocabulary",
    "chat_handler",
    "choice",
    "from_fsm",
    "gbnf",
    "json_schema",
    "lark",
    "regex",
    "repeat",
    "template",
    "tools",
    "typed",
]
