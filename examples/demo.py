"""With a small local model, extract a typed object that holds a quote, and fill a regex."""

import datetime
from typing import Literal

from demo_model import model_path
from pydantic import BaseModel, Field

import llamarail as lr

EMAIL = """\
Invoice 2041 from Acme Tools, dated 2025-03-14, in euros.
You ordered 3 hammers at 12.50 each and 2 saws at 30.00 each.
Questions? Call us on 415 555 0132."""


class Item(BaseModel):
    product: str = Field(max_length=30)
    quantity: int = Field(ge=1, le=1000)
    unit_price: float = Field(ge=0, le=100_000)


class Invoice(BaseModel):
    invoice_number: int = Field(ge=1, le=999_999)
    vendor: lr.Quote = Field(max_length=40)
    date: datetime.date
    currency: Literal["EUR", "USD", "GBP"]
    items: list[Item] = Field(min_length=1, max_length=4)


def main() -> None:
    model = lr.LlamaCpp(model_path())
    print(f"The text:\n{EMAIL}\n")

    done = model.complete(f"Extract the invoice.\n\n{EMAIL}", Invoice, source=EMAIL)
    print(f"As a Pydantic object:\n{done.value!r}\n")

    vendor = done.value.vendor
    print(f"The vendor is quoted from characters {vendor.start} to {vendor.end} of the text.")
    print(f"The model's confidence in it is {done.confidence['/vendor']:.0%}.\n")

    pattern = r"\(\d{3}\) \d{3}-\d{4}"
    phone = model.generate(f"{EMAIL}\n\nWhat is the phone number?", lr.regex(pattern))
    print(f"Its phone number, as {pattern}:\n{phone}")


if __name__ == "__main__":
    main()
