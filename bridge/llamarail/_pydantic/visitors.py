"""What the module for one kind of type needs from the recursive translator that calls it."""

from typing import Protocol

from llamarail._pydantic.sites import Core, Site
from llamarail._schema.compiler import CompiledSchema
from llamarail._schema.shapes import Schema


class InnerTranslator(Protocol):
    def value(self, schema: Core, site: Site) -> Schema: ...
    def unchecked(self, schema: Core, site: Site) -> Schema: ...
    def resolve(self, schema: Core) -> Core: ...
    def compile(self, root: Schema) -> CompiledSchema: ...
