"""Compiles a core schema: the one way into this package."""

from dataclasses import replace

from llamarail._grammar.limits import bounded_work
from llamarail._pydantic.sites import Core, Site
from llamarail._pydantic.translator import Translator
from llamarail._pydantic.v1 import refuse_v1_models
from llamarail._schema.compiler import CompiledSchema
from llamarail._schema.spelling import KeyOrder, Whitespace


def compile_core_schema(
    schema: Core,
    name: str,
    *,
    whitespace: Whitespace,
    extra_keys: bool,
    strict: bool,
    key_order: KeyOrder,
) -> tuple[CompiledSchema, bool]:
    """The result, and whether it may leave out a keyword that Pydantic does not check either.

    `name` is what messages call the whole type.
    """
    refuse_v1_models(schema, name)
    translator, relaxed = Translator(extra_keys), list[str]()
    with bounded_work():
        root = translator.value(schema, Site(name, None if strict else relaxed))
        compiled = translator.compile(root, whitespace, strict, key_order)
    needs_check = bool(compiled.relaxed and translator.declared)
    compiled = replace(compiled, relaxed=tuple(dict.fromkeys([*relaxed, *compiled.relaxed])))
    return compiled, needs_check
