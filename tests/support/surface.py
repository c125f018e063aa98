"""The public names, arguments and flags. Run it in a release to print them for `released.json`."""

import inspect
import json
from typing import get_args

import llamarail as lr
from llamarail._cli.arguments import build_parser

# The library builds these, and the manual shows no constructor for them.
NEVER_CONSTRUCTED = ("Backend", "Constraint", "Document", "Learned", "Matcher", "Report")


def surface():
    """A set of short facts, each of which a program may depend on."""
    facts = set()
    for name in lr.__all__:
        facts |= _facts(name, getattr(lr, name))
    commands = next(it.choices for it in build_parser()._actions if isinstance(it.choices, dict))
    for command, parser in commands.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                facts.add(f"{command} {flag}")
                facts.update(f"{command} {flag} {it}" for it in action.choices or ())
    return facts


def _facts(name, thing):
    facts = {name}
    if inspect.isclass(thing):
        bases = (base.__name__ for base in thing.__mro__[1:])
        facts.update(f"{name} is {it}" for it in bases if it.endswith(("Error", "Warning")))
        for member in {*dir(thing), *getattr(thing, "__dataclass_fields__", ())}:
            value = getattr(thing, member, None)
            if not member.startswith("_") and not hasattr(Exception, member):
                facts |= (
                    _facts(f"{name}.{member}", value) if callable(value) else {f"{name}.{member}"}
                )
        thing = None if name in NEVER_CONSTRUCTED else thing.__init__
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        for place, it in enumerate(inspect.signature(thing).parameters.values()):
            if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD) and it.name != "self":
                facts.add(f"{name}({it.name} at {place})")
            if it.default is not it.empty:
                facts.add(f"{name}({it.name}={it.default!r})")
            if it.kind is it.KEYWORD_ONLY:
                facts.add(f"{name}({it.name}=)")
            if it.kind is it.VAR_KEYWORD:  # Annotated as `Unpack[Options]`.
                for options in get_args(it.annotation):
                    facts.update(f"{name}({option}=)" for option in options.__annotations__)
    return facts


if __name__ == "__main__":
    print(json.dumps(sorted(surface()), indent=0))
