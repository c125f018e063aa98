"""Measures work in ways that do not depend on how busy the machine is."""

import cProfile
import gc
import sys
from collections.abc import Callable
from types import ModuleType


def count_calls(action):
    """The calls that an action makes, to Python functions and to built-in ones."""
    profile = cProfile.Profile()
    profile.runcall(action)
    return sum(entry.callcount for entry in profile.getstats())


def held_bytes(root):
    """The size of all the data that an object reaches."""
    found, seen = [root], {id(root)}
    for holder in found:
        for held in gc.get_referents(holder):
            if id(held) not in seen and not isinstance(held, Callable | ModuleType):
                seen.add(id(held))
                found.append(held)
    return sum(map(sys.getsizeof, found))
