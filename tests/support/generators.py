"""Seeded random patterns, schemas and JSON values, small enough that they often meet."""

ALPHABET = 'ab1 \n"é٣ßK_-'
_ATOMS = [
    *("a", "b", "1", " ", "é", "k", "ß", '"', ".", r"\n", r"\x61", r"\u00e9", r"\-", "ab", "{"),
    *(r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", "[ab]", "[^a]", "[a-é]", r"[^\d]", r"[\w-]"),
    *("[]a]", "[^]a]", r"[\S\d]", "[A-Z]", "[^k]"),
]
_ANCHORS = ["^", "$", r"\b", r"\B", r"\A", r"\Z", "(?<=a)", r"(?<!\d)"]
_REPEATS = ["*", "+", "?", "*?", "+?", "{2}", "{,2}", "{1,3}", "{2,}", "{0}", "{2,3}?"]
_GROUPS = ["(", "(?:", "(?:", "(?i:", "(?s:", "(?m:", "(?x:", "(?a:"]


def random_pattern(rng, depth=3, look_around=True):
    def part():
        return random_pattern(rng, depth - 1, look_around)

    roll = rng.random() if depth else 0
    if roll < 0.2:
        return rng.choice(_ATOMS)
    if roll < 0.5:
        return part() + part()
    if roll < 0.6:
        return f"{rng.choice(_GROUPS)}{part()}|{part() if rng.random() < 0.8 else ''})"
    if roll < 0.85 or not look_around:
        return f"(?:{part()}){rng.choice(_REPEATS)}"
    if roll < 0.93:
        return rng.choice([rng.choice(_ANCHORS) + part(), part() + rng.choice(_ANCHORS)])
    return f"(?{rng.choice('=!')}{part()}){part()}"


_COUNTS = ["*", "+", "?", "{2}", "{0,2}", "{1,3}", "{2,4}", "{2,}", "{3,}"]


def random_assertive_pattern(rng, backreferences=True):
    """Counts, look-around and backreferences over `a` and `b`, in both Python and ECMA-262."""
    groups = []

    def atom():
        return rng.choice(["a", "b", "a", "b", ".", ".", "[ab]", "[^a]", "ab"])

    def counted(part):
        return f"(?:{part}){rng.choice(_COUNTS)}"

    def fixed():
        extra = rng.choice(["", "", "", "^", r"\b", "$", "(?<!b)", "(?=.a)", "(?<=a.)", "(?:a|b)"])
        parts = [atom(), atom(), extra]
        return "".join(rng.sample(parts, 3))

    def part(depth):
        roll = rng.random() if depth else rng.random() * 0.3
        if roll < 0.3:
            if groups and rng.random() < 0.5:
                return f"(?:\\{rng.randint(1, len(groups))})"
            return counted(atom()) if roll < 0.15 else atom()
        if roll < 0.55:
            return part(depth - 1) + part(depth - 1)
        if roll < 0.62:
            return f"(?:{part(depth - 1)}|{part(depth - 1)})"
        if roll < 0.72:
            return counted(part(depth - 1))
        if roll < 0.82:
            return f"(?{rng.choice('=!')}{part(depth - 1)}{rng.choice(['', '$'])}){part(depth - 1)}"
        if roll < 0.9 or not backreferences:
            return f"{part(depth - 1)}(?<{rng.choice('=!')}{fixed()})"
        groups.append(rng.choice(["[ab]", "a|bb|", "[ab]{1,2}", "a?"]))
        return f"({groups[-1]}){rng.choice(['', '', '?'])}{part(depth - 1)}"

    def length_rule():
        start, end = rng.choice(["", "", "^", "a"]), rng.choice(["$", "$", "", "b?$", "a"])
        return f"(?{rng.choice('==!')}{start}{counted(rng.choice(['.', '[ab]', 'ab']))}{end})"

    rules = "".join(length_rule() for _ in range(rng.choice([0, 0, 1, 1, 2])))
    return rng.choice(["^", "^", ""]) + rules + part(rng.randrange(4)) + rng.choice(["$", "$", ""])


def random_text(rng):
    return "".join(rng.choices(ALPHABET, k=rng.choice([0, 1, 1, 2, 2, 3, 4])))


_KEYS = "abc"
_SCALARS = [None, True, False, 0, 1, 2, -3, 6, 0.5, 2.5, "", "a", "ab", "b1", "2020-02-29"]
_TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_value(rng, depth=2):
    roll = rng.random() if depth else 0
    if roll < 0.5:
        return rng.choice(_SCALARS)
    if roll < 0.7:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {key: random_value(rng, depth - 1) for key in rng.sample(_KEYS, rng.randrange(4))}


def random_schema_with_memory(rng, depth=2):
    """Unique items and counted keys, over so few values that a walk soon tries a repeat."""
    if not depth or rng.random() < 0.2:
        return rng.choice(_SMALL_SCALARS)

    def inner():
        return random_schema_with_memory(rng, depth - 1)

    def counts(unit):
        low = rng.choice([0, 0, 1, 2, 3])
        return {f"min{unit}": low} | rng.choice([{}, {}, {f"max{unit}": low + rng.randint(0, 2)}])

    kind = rng.random()
    if kind < 0.1:
        return {rng.choice(["anyOf", "oneOf"]): [random_schema_with_memory(rng, depth), inner()]}
    if kind < 0.55:
        prefix = {"prefixItems": [inner()]} if rng.random() < 0.2 else {}
        unique = {"uniqueItems": rng.random() < 0.85}
        return {"type": "array", "items": inner(), **prefix, **unique, **counts("Items")}
    names = rng.sample("abc", rng.randint(0, 3))
    keys = rng.choice(
        [True, True, {"pattern": "^[a-d]$"}, {"pattern": "^[a-c]+$"}, {"maxLength": 1}]
    )
    return {
        "type": "object",
        "properties": {name: inner() for name in names},
        "required": [name for name in names if rng.random() < 0.4],
        "additionalProperties": rng.choice([False, inner(), inner()]),
        "propertyNames": keys,
        **counts("Properties"),
    }


_SMALL_SCALARS = [
    {"type": "string"},
    {"type": "string", "maxLength": 1},
    {"type": "string", "pattern": "^[ab]{1,2}$"},
    {"type": "string", "pattern": '^[a"/]$'},
    {"type": "integer", "minimum": 0, "maximum": 13},
    {"type": "number", "minimum": 0, "maximum": 1},
    {"type": ["boolean", "null", "number"]},
    {"const": "a"},
]


def random_schema(rng, depth=3):
    if rng.random() < 0.07:
        return rng.random() < 0.7

    def inner():
        return random_schema(rng, depth - 1)

    def several():
        return [inner() for _ in range(rng.randint(1, 3))]

    def keys():
        return sorted(rng.sample(_KEYS, rng.randint(1, 2)))

    def pattern():
        return rng.choice(["^a", "b", "^[a-c]+$", r"\d$", "^(ab)*$", "^(?!a)"])

    makers = {
        "type": lambda: rng.choice([rng.choice(_TYPES), rng.sample(_TYPES, 2)]),
        "enum": lambda: [random_value(rng, 1) for _ in range(3)],
        "const": lambda: random_value(rng, 1),
        "required": keys,
        "pattern": pattern,
        "format": lambda: rng.choice(["date", "ipv4", "email"]),
        "multipleOf": lambda: rng.choice([2, 3, 0.5, 1.5]),
        "uniqueItems": lambda: True,
        "dependentRequired": lambda: {rng.choice(_KEYS): keys()},
    }
    for keyword in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"):
        makers[keyword] = lambda: rng.choice([-3, 0, 0.5, 2, 10])
    for counted in ("Length", "Items", "Properties", "Contains"):
        makers[f"min{counted}"] = makers[f"max{counted}"] = lambda: rng.randrange(4)
    nesting = {
        **dict.fromkeys(("allOf", "anyOf", "oneOf", "prefixItems"), several),
        **dict.fromkeys(("not", "if", "items", "contains"), inner),
        **dict.fromkeys(("additionalProperties", "propertyNames"), inner),
        **dict.fromkeys(("unevaluatedProperties", "unevaluatedItems"), inner),
        "properties": lambda: {key: inner() for key in keys()},
        "patternProperties": lambda: {pattern(): inner() for _ in range(2)},
        "dependentSchemas": lambda: {rng.choice(_KEYS): inner()},
    }
    schema = {}
    for _ in range(rng.randint(1, 3)):
        pool = nesting if depth and rng.random() < 0.6 else makers
        keyword = "type" if rng.random() < 0.15 else rng.choice(list(pool))
        schema[keyword] = {**makers, **nesting}[keyword]()
    if "if" in schema:
        schema |= {name: inner() for name in rng.sample(["then", "else"], rng.randint(1, 2))}
    return schema
