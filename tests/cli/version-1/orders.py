"""A type whose schema a hook changes each time that it runs."""

from datetime import date
from decimal import Decimal
from enum import Enum
from itertools import count

from pydantic import BaseModel, Field

_calls = count()


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


class Line(BaseModel):
    size: Size = Field(description="Größe")
    price: Decimal = Field(json_schema_extra=lambda schema: schema.update(title=f"{next(_calls)}"))


class Order(BaseModel):
    desk: str = Field(json_schema_extra={"enum": ["billing", "repairs"]})
    due: date | None = None
    lines: list[Line] = []
