"""Pydantic types of every kind that `typed` takes.

`ZOO` maps a name to a type, and `VALUES` maps the same name to ordinary values of that type.
"""

import collections
import dataclasses
import enum
import ipaddress as ip
import re
from collections.abc import Hashable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic as p
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, StringConstraints
from typing_extensions import TypeAliasType, TypedDict

T = TypeVar("T")
UNCHANGED = p.AfterValidator(lambda value: value)
INDIA = timezone(timedelta(hours=5, minutes=30))
SOME_UUID = "123e4567-e89b-42d3-a456-426614174000"


def limited(annotation, **limits):
    return Annotated[annotation, Field(**limits)]


def text(**limits):
    return Annotated[str, StringConstraints(**limits)]


class Color(enum.StrEnum):
    RED = "red"
    GREEN = 'gr"een'


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Mixed(enum.Enum):
    ONE = 1
    WORD = "word"
    PAIR = (1, 2)
    DAY = date(2020, 1, 1)


class Line(BaseModel):
    description: str = Field(max_length=40, description="What was sold")
    quantity: int = Field(ge=1, le=1000)
    unit_price: Decimal = Field(ge=0, max_digits=8, decimal_places=2)


class Invoice(BaseModel):
    number: str = Field(pattern=r"^INV-\d{4}$")
    customer: str = Field(max_length=40)
    issued: date
    website: p.HttpUrl | None = None
    tags: set[limited(str, max_length=12)] = Field(max_length=3)
    lines: list[Line] = Field(min_length=1, max_length=3)
    total: Decimal = Field(ge=0, max_digits=10, decimal_places=2)


class Tree(BaseModel):
    label: str
    children: list["Tree"] = []


class Employee(BaseModel):
    team: "Team | None" = None


class Team(BaseModel):
    members: list[Employee]


class Page(BaseModel, Generic[T]):
    items: list[T]
    total: p.NonNegativeInt


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(9, ge=0, le=9)


class Dog(BaseModel):
    kind: Literal["dog", "puppy"] = "dog"
    tricks: list[str] = []


class Circle(BaseModel):
    color: Literal[Color.RED] = Field(Color.RED, alias="Color")


class Square(BaseModel):
    color: Literal[Color.GREEN] = Field(alias="Color")


def kind_of(value):
    kind = value.get("kind") if isinstance(value, dict) else value.kind
    return "dog" if kind == "puppy" else kind


class Aliased(BaseModel):
    full_name: str = Field(alias="full name")
    age: int = Field(0, validation_alias=AliasChoices("years", "age"), serialization_alias="years")


class ByName(BaseModel):
    model_config = ConfigDict(validate_by_alias=False, validate_by_name=True)
    size: int = Field(validation_alias="Size")


class Paths(BaseModel):
    first: str = Field(validation_alias=AliasPath("names", 0))
    last: str = Field(validation_alias=AliasPath("names", -1))
    city: str = Field(validation_alias=AliasPath("address", "city"))
    floor: int = Field(0, validation_alias=AliasPath("address", "levels", 1))


class Open(BaseModel):
    model_config = ConfigDict(extra="allow", populate_by_name=True)
    size: int = Field(0, validation_alias=AliasChoices("s", "z"), serialization_alias="s")


class Counts(BaseModel):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[text(pattern="^x"), p.PositiveInt]
    name: str


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")
    size: int = Field(0, alias="s")


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    count: int
    ratio: float
    day: date
    price: Decimal
    pair: tuple[Level, UUID]
    address: ip.IPv4Address
    scores: dict[int, bool]


class Point(NamedTuple):
    x: int
    label: str = "x"


class Tidy(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True, str_min_length=2, str_max_length=5)
    word: str
    longer: str = Field(max_length=8)
    by_word: dict[str, Point]
    path: Path


class PythonPatterns(BaseModel):
    model_config = ConfigDict(regex_engine="python-re")
    password: str = Field(pattern=r"^(?=.*\d)(?=.*[a-z]).{6,12}$")


class Encoded(BaseModel):
    model_config = ConfigDict(val_json_bytes="base64", ser_json_bytes="base64")
    data: bytes = Field(min_length=2, max_length=7)


class Lowered(BaseModel, str_to_lower=True):
    data: p.Base64Str


class Hex(BaseModel):
    model_config = ConfigDict(val_json_bytes="hex", ser_json_bytes="hex")
    data: bytes = Field(min_length=1, max_length=4)


class TwiceEncoded(BaseModel, val_json_bytes="base64", ser_json_bytes="base64"):
    data: limited(p.Base64Bytes, min_length=1, max_length=5)
    word: limited(bytes, pattern="^[a-z]+$")


class HexEncoded(BaseModel, val_json_bytes="hex", ser_json_bytes="hex"):
    data: p.Base64UrlBytes


class StrictLinks(BaseModel, strict=True):
    site: p.HttpUrl
    database: p.PostgresDsn
    short: limited(p.AnyUrl, max_length=40)


class Frozen(BaseModel, frozen=True):
    parts: tuple[int, ...]
    note: Any = None


class Names(p.RootModel[list[text(min_length=1)]]):
    pass


@dataclasses.dataclass
class Box:
    width: p.PositiveFloat
    scale: dataclasses.InitVar[int] = 1
    area: float = dataclasses.field(default=0.0, init=False)


@p.dataclasses.dataclass(config=ConfigDict(extra="forbid"))
class Parcel:
    weight: int = Field(gt=0, alias="kg")


class Movie(TypedDict):
    title: str
    year: NotRequired[limited(int, ge=1888)]


class Options(TypedDict, total=False):
    verbose: bool


Nested = TypeAliasType("Nested", "int | list[Nested]")
Pet = limited(Cat | Dog, discriminator="kind")

_INVOICE = {
    "number": "INV-0042",
    "customer": "Zoë & Co",
    "issued": "2024-02-29",
    "website": "https://example.com/pay?id=7#top",
    "tags": ["urgent"],
    "lines": [{"description": "Bolts", "quantity": 3, "unit_price": "19.90"}],
    "total": "59.70",
}
_STRICT = Strict(
    count=1,
    ratio=0.5,
    day=date(2020, 1, 1),
    price=Decimal("1.50"),
    pair=(Level.LOW, UUID(SOME_UUID)),
    address=ip.IPv4Address("10.0.0.1"),
    scores={1: True},
)
_NOON = datetime(2020, 6, 15, 12, 30, 0, 500)

# Each entry is a type and then inputs from which Pydantic makes ordinary values.
_ENTRIES = {
    "invoice": (Invoice, _INVOICE),
    "any": (Any, {"a": [1, None, "x", 2.5]}),
    "json_value": (p.JsonValue, [1, {"a": True}]),
    "hashable": (Hashable, "a", 1),
    "none": (None, None),
    "bool": (p.StrictBool, True),
    "int": (int, 0, -(2**63)),
    "strict_int": (p.StrictInt, 7),
    "int_range": (limited(int, gt=-5, le=250, multiple_of=5), 0, 250),
    "int_after_validator": (Annotated[int, UNCHANGED, Field(gt=2, lt=9)], 3),
    "int_before_validator": (Annotated[p.PositiveInt, p.BeforeValidator(lambda v: v)], 3),
    "bounded_union": (limited(int | float, ge=1, le=2), 1, 1.5),
    "float": (float, 0.1, -1e300, 5e-324),
    "finite_float": (p.FiniteFloat, 1.7976931348623157e308),
    "open_interval": (limited(float, gt=0, lt=1), 0.5, 1e-9, 0.9999999999999999),
    "infinite_bound": (limited(float, ge=0, le=float("inf")), 3.5),
    "float_step": (limited(float, multiple_of=0.01), 19.99, -0.07, 12.0),
    "float_halves": (limited(float, multiple_of=0.5, ge=0, le=5), 4.5),
    "float_threes": (limited(float, multiple_of=3, ge=2**53 - 99),),
    "complex": (complex, 1 + 2j, -2.5j),
    "fraction": (Fraction, Fraction(-1, 3), Fraction(2)),
    "decimal": (Decimal, "19.90", "-0.001", "12345678901234567890.12", "1E+3"),
    "money": (limited(Decimal, max_digits=6, decimal_places=2), "9999.99", "0", "-5.5"),
    "decimal_digits": (limited(Decimal, max_digits=3), "0.001", "12.3", "999"),
    "decimal_places": (limited(Decimal, decimal_places=1), "123456.7"),
    "decimal_below_one": (limited(Decimal, max_digits=2, decimal_places=2), "0.25"),
    "decimal_range": (limited(Decimal, gt=Decimal("0.1"), lt=100), "0.11", "99.999"),
    "decimal_step": (limited(Decimal, multiple_of=Decimal("0.05"), ge=0), "1.15", "20"),
    "decimal_after_validator": (Annotated[Decimal, UNCHANGED, Field(max_digits=3, ge=0.1)], "1.5"),
    "str": (str, "", 'a "b"\n\\ 😀'),
    "str_lengths": (text(min_length=2, max_length=4), "ab", "😀😀😀😀"),
    "stripped": (text(strip_whitespace=True, min_length=3), "a b"),
    "stripped_pattern": (text(strip_whitespace=True, pattern=r"^.a.$"), "bab"),
    "lowered": (text(to_lower=True, pattern="^[a-zA-Z]+$"), "abc"),
    "rust_pattern": (text(pattern=r"^\p{Lu}\w+$", max_length=9), "Émile"),
    "unanchored_pattern": (text(pattern=r"\d{2}"), "a12b"),
    "compiled_pattern": (text(pattern=re.compile("^ab+$", re.IGNORECASE)), "aBb"),
    "python_patterns": (PythonPatterns, {"password": "hunter2"}),
    "str_after_validator": (Annotated[str, UNCHANGED, Field(min_length=2, pattern="^a")], "ab"),
    "tidy": (
        Tidy,
        {"word": "ab", "longer": "abcdefg", "by_word": {"ab": (1, "ab")}, "path": "a/b"},
    ),
    "bytes": (bytes, b"abc", "é".encode()),
    "bytes_lengths": (limited(bytes, min_length=2, max_length=4), b"abcd"),
    "base64_config": (Encoded, {"data": b"\xff\xfe"}, {"data": b"1234567"}),
    "hex_config": (Hex, {"data": b"\xff\x00"}),
    "twice_encoded": (TwiceEncoded,),
    "hex_encoded": (HexEncoded,),
    "base64_bytes": (p.Base64Bytes, b"/+8=", b""),
    "base64_url_bytes": (p.Base64UrlBytes, b"_-8="),
    "base64_str": (p.Base64Str, "aGVsbG8=", "aGk=", "w6k=", "8J+YgA=="),
    "path": (Path, "/tmp/a b.txt"),
    "secret": (limited(p.SecretStr, min_length=8), "password"),
    "secret_bytes": (p.SecretBytes, b"key"),
    "byte_size": (p.ByteSize, 1024),
    "regex": (re.Pattern, r"^a+\d$"),
    "zone": (ZoneInfo, "Europe/Paris"),
    "embedded_json": (p.Json[list[p.PositiveInt]], "[1, 2]"),
    "embedded_model": (p.Json[Movie], '{"title": "A \\"B\\"", "year": 1999}'),
    "embedded_any": (p.Json, '{"a": [1]}'),
    "date": (date, "2024-02-29", "0001-01-01"),
    "date_range": (limited(date, gt=date(2020, 2, 28), le=date(2021, 3, 1)), "2020-02-29"),
    "past_date": (p.PastDate, "1999-12-31"),
    "future_date": (p.FutureDate, "2999-01-01"),
    "datetime": (datetime, _NOON, _NOON.replace(tzinfo=UTC), _NOON.replace(tzinfo=INDIA)),
    "aware": (p.AwareDatetime, _NOON.replace(tzinfo=INDIA)),
    "naive": (p.NaiveDatetime, _NOON),
    "past_datetime": (p.PastDatetime, _NOON, _NOON.replace(tzinfo=INDIA)),
    "future_datetime": (p.FutureDatetime, "2999-01-01T00:00:00Z"),
    "datetime_range": (
        limited(datetime, gt=_NOON, lt=_NOON + timedelta(hours=1)),
        "2020-06-15T13:00:00",
    ),
    "aware_range": (
        limited(
            p.AwareDatetime, ge=_NOON.replace(tzinfo=INDIA), lt=datetime(2020, 6, 20, tzinfo=UTC)
        ),
        "2020-06-15T07:00:01Z",
        "2020-06-15T12:30:01+05:30",
        "2020-06-17T12:00:00-08:00",
    ),
    "datetime_after_validator": (Annotated[datetime, UNCHANGED, Field(gt=_NOON)], "2021-01-01"),
    "time": (time, "23:59:59.5", "08:00:00Z"),
    "office_hours": (limited(time, ge=time(9), lt=time(17, 30)), "09:00", "17:29:59"),
    "timedelta": (timedelta, timedelta(0), timedelta(400, 3700, 5000), timedelta(-1, 5)),
    "timedelta_range": (
        limited(timedelta, gt=timedelta(0), le=timedelta(days=2, minutes=90)),
        timedelta(milliseconds=1),
        timedelta(hours=5),
        timedelta(days=2, minutes=90),
    ),
    "timedelta_around_zero": (
        limited(timedelta, ge=timedelta(hours=-1), lt=timedelta(days=800)),
        timedelta(minutes=-5),
        timedelta(days=799),
    ),
    "uuid": (UUID, SOME_UUID),
    "uuid1": (p.UUID1, "c232ab00-9414-11ec-b3c8-9f6bdeced846"),
    "uuid4": (p.UUID4, SOME_UUID),
    "uuid7": (p.UUID7, "017f22e2-79b0-7cc3-98c4-dc0c0c07398f"),
    "http_url": (p.HttpUrl, "https://www.example.com/a%20b?q=1&r=2", "http://127.0.0.1:8080"),
    "short_url": (limited(p.HttpUrl, max_length=20), "https://example.com"),
    "any_url": (p.AnyUrl, "s3://bucket/key", "mailto:a@example.com", "file:///etc/hosts"),
    "strict_urls": (
        StrictLinks,
        {"site": "https://a.io/b%20c#d", "database": "postgres://u:p@db/a", "short": "s3://a/b"},
    ),
    "file_url": (p.FileUrl, "file:///tmp/a.txt"),
    "websocket_url": (p.WebsocketUrl, "wss://[::1]:9000/live"),
    "postgres": (p.PostgresDsn, "postgresql+asyncpg://user:pw@db:5432/app"),
    "redis": (p.RedisDsn, "redis://localhost"),
    "kafka": (p.KafkaDsn, "kafka://broker:9092"),
    "mongo": (p.MongoDsn, "mongodb://a.example.com:27017,b.example.com:27017/app"),
    "quarter_hours": (limited(timedelta, multiple_of=timedelta(minutes=15)), timedelta(hours=2)),
    "lowered_base64": (Lowered,),
    "embedded_open_model": (p.Json[Open], '{"s": 1}'),
    "sized_typed_dict": (limited(Movie, min_length=2), {"title": "Up", "year": 2009}),
    "email": (p.EmailStr, "first.last+tag@mail.example.co.uk", "o'neil@my-site.io"),
    "name_email": (p.NameEmail, "Ada Lovelace <ada@example.com>"),
    "ipv4": (ip.IPv4Address, "192.168.0.1"),
    "ipv6": (ip.IPv6Address, "2001:db8::1"),
    "any_ip": (p.IPvAnyAddress, "::1", "8.8.8.8"),
    "ipv4_network": (ip.IPv4Network, "10.0.0.0/8", "192.168.1.128/25", "0.0.0.0/0"),
    "ipv6_network": (ip.IPv6Network, "2001:db8::/32", "fe80::/10", "::/0", "::1/128"),
    "any_network": (p.IPvAnyNetwork, "172.16.0.0/12", "2001:db8:0:1::/64"),
    "any_interface": (p.IPvAnyInterface, "192.168.1.7/24", "2001:db8::1/64"),
    "enum": (Color, Color.GREEN),
    "int_enum": (Level, Level.HIGH),
    "mixed_enum": (Mixed, Mixed.ONE, Mixed.WORD),
    "literal": (Literal["a", 1, True, None], "a", 1, None),
    "list": (limited(list[int], min_length=1, max_length=3), [1, 2, 3]),
    "sequence": (limited(Sequence[bool], min_length=2), [True, False]),
    "deque": (collections.deque[int], [1]),
    "tuple": (tuple[int, str, date], (1, "a", "2020-01-01")),
    "empty_tuple": (tuple[()], ()),
    "open_tuple": (limited(tuple[int, ...], min_length=2), (1, 2, 3)),
    "named_tuple": (Point, (1, "a")),
    "set": (set[str], {"a", "b"}),
    "filled_set": (limited(set[int], min_length=1), {1, 2}),
    "distinct_set": (limited(frozenset[Literal["a", "b", "c"]], min_length=2), {"a", "c"}),
    "set_of_anything": (set[Any], {1, "a"}),
    "set_of_models": (set[Frozen], []),
    "set_of_mixed": (set[int | list[int]], {1}),
    "dict": (dict[str, list[int]], {"a": [1], "": []}),
    "mapping": (limited(Mapping[str, int], min_length=1, max_length=2), {"a": 1, "b": 2}),
    "int_keys": (dict[limited(int, ge=-3, lt=100), str], {-3: "a", 99: "b"}),
    "float_keys": (dict[p.PositiveFloat, int], {0.5: 1}),
    "bool_keys": (dict[bool, int], {True: 1}),
    "enum_keys": (dict[Color, int], {Color.GREEN: 1, Color.RED: 2}),
    "int_enum_keys": (dict[Level, int], {Level.LOW: 1}),
    "literal_keys": (limited(dict[Literal["a", "b", "c"], int], min_length=2), {"a": 1, "c": 2}),
    "uuid_keys": (dict[p.UUID4, date], {SOME_UUID: "2020-01-01"}),
    "date_keys": (dict[date, Decimal], {"2020-01-01": "1.5"}),
    "patterned_keys": (dict[text(pattern="^[a-z]+$", max_length=3), int], {"abc": 1}),
    "union_keys": (dict[int | Color | None, int], {1: 1, Color.RED: 2}),
    "counter": (collections.Counter[str], {"a": 2}),
    "default_dict": (collections.defaultdict[str, list[int]], {"a": [1]}),
    "strict_default_dict": (Annotated[collections.defaultdict[str, int], p.Strict()],),
    "ordered_dict": (collections.OrderedDict[str, int], {"a": 1}),
    "union": (int | str | list[date] | None, 1, "a", None),
    "tagged_union": (Pet, Cat(), Dog(kind="puppy")),
    "aliased_tag": (limited(Circle | Square, discriminator="color"), Circle()),
    "callable_tag": (
        Annotated[
            Annotated[Cat, p.Tag("cat")] | Annotated[Dog, p.Tag("dog")], p.Discriminator(kind_of)
        ],
        Cat(),
    ),
    "untagged_pets": (tuple[Cat, Pet, Dog], (Cat(), Cat(), Dog())),
    "tree": (Tree, {"label": "a", "children": [{"label": "b"}]}),
    "mutual_recursion": (Team, {"members": [{"team": {"members": []}}]}),
    "recursive_alias": (Nested, [1, [2, []]]),
    "generic": (tuple[Page[int], Page[date]], [{"items": [], "total": 0}] * 2),
    "root_model": (Names, ["a"]),
    "aliases": (Aliased, {"full name": "Ada", "age": 36}),
    "by_name": (ByName, {"size": 1}),
    "alias_paths": (Paths,),
    "extra_allowed": (Open, {"s": 1, "other": [1]}),
    "extra_typed": (Counts, {"name": "a", "x1": 2}),
    "extra_forbidden": (Closed, {"s": 1}),
    "strict_model": (Strict, _STRICT),
    "dataclass": (Box,),
    "pydantic_dataclass": (Parcel, {"kg": 2}),
    "typed_dict": (Movie, {"title": "Up"}, {"title": "Up", "year": 2009}),
    "partial_typed_dict": (Options, {}, {"verbose": True}),
}

ZOO = {name: entry[0] for name, entry in _ENTRIES.items()}
VALUES = {
    name: [p.TypeAdapter(annotation).validate_python(given) for given in inputs]
    for name, (annotation, *inputs) in _ENTRIES.items()
}
