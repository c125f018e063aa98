"""Models, dataclasses, typed dicts and the parameters of a function."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from llamarail._pydantic import containers
from llamarail._pydantic.declarations import may_declare
from llamarail._pydantic.descriptions import is_hidden
from llamarail._pydantic.sites import ANY, Core, Site, Unwritable
from llamarail._schema.algebra import both
from llamarail._schema.shapes import ANYTHING, NEVER, NO_OTHER_KEYS, Array, KeyRule, Object, Schema

# The keys and indexes that lead from an object to a field's value.
_Path = tuple[Any, ...]


@dataclass
class _Slot:
    """A place in the JSON: the fields that are read from it, and the places inside it."""

    values: list[Schema] = field(default_factory=list)
    inner: dict[Any, _Slot] = field(default_factory=dict)
    is_required: bool = False

    def put(self, path: _Path, value: Schema, is_required: bool) -> None:
        self.is_required |= is_required
        if path:
            self.inner.setdefault(path[0], _Slot()).put(path[1:], value, is_required)
        else:
            self.values.append(value)

    def as_object(self, site: Site) -> Object:
        members = {key: slot for key, slot in self.inner.items() if isinstance(key, str)}
        properties = {key: slot.schema(site.inside(f".{key}")) for key, slot in members.items()}
        required = dict.fromkeys(key for key, slot in members.items() if slot.is_required)
        return Object(properties, properties, required)

    def schema(self, site: Site) -> Schema:
        parts = list(self.values)
        if any(isinstance(key, str) for key in self.inner):
            rules = () if parts else (NO_OTHER_KEYS,)
            parts.append(site.schema(self.as_object(site)._replace(rules=rules)))
        if indexes := [key for key in self.inner if isinstance(key, int)]:
            size = max(max(indexes) + 1, 0) + max(-min(indexes), 0)
            items = [ANYTHING] * size
            for index in indexes:
                items[index] = self.inner[index].schema(site.inside(f"[{index}]"))
            parts.append(site.schema(Array(tuple(items), min=size, max=size)))
        return reduce(both, parts)


def instance(schema: Core, site: Site) -> Schema:
    """A model or a dataclass, whose fields see only its own config."""
    cls = schema["cls"]
    if not schema.get("root_model"):
        containers.check_container(site, cls.__name__, is_hashable=True)
    if cls.__hash__ is None or (_hashes_its_fields(cls) and _hashes_a_mutable_default(cls)):
        containers.refuse_if_hashed(site, cls.__name__)
    inner = replace(
        site,
        path=cls.__name__,
        config=schema.get("config", {}),
        must_hash=site.must_hash and _hashes_its_fields(cls),
    )
    return inner.translate(schema["schema"])


def typed_dict(schema: Core, site: Site) -> Schema:
    containers.check_container(site, "dict", is_hashable=False)
    name = getattr(schema.get("cls"), "__name__", site.path)
    return fields(schema, replace(site, path=name, config=schema.get("config", site.config)))


def call(schema: Core, site: Site) -> Schema:
    """A function, or a named tuple as Pydantic described it before 2.14."""
    arguments = schema["arguments_schema"]
    parameters = arguments["arguments_schema"]
    if isinstance(schema["function"], type) or any(
        parameter.get("mode") == "positional_only" for parameter in parameters
    ):
        by_position = [each for each in parameters if each.get("mode") != "keyword_only"]
        return containers.named_tuple({"fields": by_position}, site)
    named = [
        {**each, "type": "model-field", "validation_alias": each.get("alias")}
        for each in parameters
    ]
    return fields({"fields": named, "extra_behavior": "forbid"}, site)


def fields(schema: Core, site: Site) -> Schema:
    declared = schema["fields"]
    if not isinstance(declared, Mapping):
        declared = {member["name"]: member for member in declared}
    lookups = {name: _lookups(name, member, site.config) for name, member in declared.items()}
    fields_per_key = Counter(
        key for paths in lookups.values() for key in {path[0] for path in paths}
    )
    root = _Slot()
    for name, member in declared.items():
        paths, inner = lookups[name], member["schema"]
        is_optional = containers.has_default(inner) or not member.get(
            "required", schema.get("total", True)
        )
        keeps_default = is_optional and is_hidden(inner)
        if site.must_hash and _is_mutable(inner.get("default"), inner.get("default_factory")):
            keeps_default = False
        if member.get("init") is False or keeps_default:
            continue
        source = member if may_declare(member) else inner
        try:
            value = site.inside(f".{name}", must_hash=site.must_hash).translate(source)
        except Unwritable:
            if is_optional and not site.must_hash:
                continue
            raise
        # Pydantic takes the first path that is present, which could be another field's key.
        shares_a_key = len(paths) > 1 and any(fields_per_key[path[0]] > 1 for path in paths)
        path = paths[0] if shares_a_key else min(paths, key=lambda path: len(path) > 1)
        is_required = not is_optional or shares_a_key or _needs_writing(inner, path, site)
        root.put(path, value, is_required)

    low, high = site.limits.lengths
    shape = root.as_object(site)._replace(min=low, max=high)
    extra = schema.get("extra_behavior") or site.config.get("extra_fields_behavior")
    # A key that is ignored does not count towards a length.
    must_count = extra != "allow" and low > 0
    # Inside a string, keys that must avoid the declared names take seconds to compile.
    if extra == "forbid" or site.is_embedded or must_count:
        return site.schema(shape._replace(rules=(NO_OTHER_KEYS,)))
    # An extra key, which a user's own keywords can also ask for, must not be read as a field.
    reserved = dict.fromkeys((*fields_per_key, *declared), NEVER)
    rules = _extras(schema, site) if extra == "allow" else ()
    return site.schema(shape._replace(properties={**reserved, **shape.properties}, rules=rules))


def _extras(schema: Core, site: Site) -> tuple[KeyRule, ...]:
    values = site.inside(" (its extras)").translate(schema.get("extras_schema", ANY))
    keys = containers.key_site(site).translate(schema.get("extras_keys_schema", ANY))
    return containers.free_members(keys, values)


def _lookups(name: str, member: Core, config: Core) -> list[_Path]:
    """Where Pydantic looks for a field, in order."""
    alias = member.get("validation_alias")
    if alias is None or not config.get("validate_by_alias", True):
        return [(name,)]
    paths = alias_paths(alias)
    return list(dict.fromkeys([*paths, (name,)])) if config.get("validate_by_name") else paths


def alias_paths(alias: str | list[Any]) -> list[_Path]:
    if isinstance(alias, str):
        return [(alias,)]
    return [tuple(path) for path in alias] if isinstance(alias[0], list) else [tuple(alias)]


def _needs_writing(schema: Core, path: _Path, site: Site) -> bool:
    """Whether a field must be written although it has a default.

    It must if a union reads it as the tag, or if the default could fail to validate or to hash.
    """
    is_validated = schema.get("validate_default", site.config.get("validate_default"))
    if path[0] in site.tags or is_validated or site.must_hash:
        return True
    return None in site.tags and schema.get("schema", schema)["type"] == "literal"


def _hashes_its_fields(cls: type) -> bool:
    """Whether `__hash__` is the one that Pydantic or `dataclasses` generates."""
    method: Any = cls.__hash__
    code = getattr(method, "__code__", None)
    return code is not None and (
        code.co_filename == "<string>" or method.__module__.startswith("pydantic.")
    )


def _hashes_a_mutable_default(cls: type) -> bool:
    """Whether a dataclass hashes a field that no input can set, and that has no hash."""
    return dataclasses.is_dataclass(cls) and any(
        _is_mutable(each.default, each.default_factory)
        for each in dataclasses.fields(cls)
        if not each.init and (each.compare if each.hash is None else each.hash)
    )


def _is_mutable(default: Any, factory: Any) -> bool:
    return (factory if isinstance(factory, type) else type(default)).__hash__ is None
