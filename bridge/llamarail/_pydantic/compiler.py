"""Compiles a core schema: the one way into this package."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from llamarail._errors import ConstraintError
from llamarail._grammar.limits import bounded_work
from llamarail._pydantic.narrowing import keep_compatible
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
) -> tuple[CompiledSchema, dict[str, str]]:
    """The result, and why each declared keyword that it leaves out could not be enforced.

    `name` is what messages call the whole type.
    """
    refuse_v1_models(schema, name)
    seen: dict[str, None] = {}

    def compile_with(is_wanted: Callable[[str], bool]) -> tuple[CompiledSchema, dict[str, str]]:
        translator = Translator(extra_keys, is_wanted)
        relaxed: list[str] = []
        try:
            with bounded_work():
                root = translator.value(schema, Site(name, None if strict else relaxed))
                compiled = translator.compile(root, whitespace, strict, key_order)
        finally:
            seen.update(translator.narrower.seen)
        compiled = replace(compiled, relaxed=tuple(dict.fromkeys([*relaxed, *compiled.relaxed])))
        return compiled, translator.narrower.unenforced

    def obstacle(kept: list[str], added: Sequence[str]) -> str | None:
        try:
            compile_with({*kept, *added}.__contains__)
        except ConstraintError as error:
            return f"with it, {error}"
        return None

    try:
        return compile_with(lambda keyword: True)
    except ConstraintError:
        if not seen:
            raise
    # A declared keyword can suit its own field and still make the whole type fail, as by forcing
    # endless nesting. Find such keywords, and leave them out.
    compile_with(lambda keyword: False)  # This raises if the type itself is at fault.
    kept, refused = keep_compatible(list(seen), obstacle)
    compiled, unenforced = compile_with(set(kept).__contains__)
    return compiled, unenforced | dict(refused)
