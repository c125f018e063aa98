"""With a small local model, read an invoice: each value with its place and its confidence."""

from datetime import date
from decimal import Decimal
from typing import Literal

from demo_model import model_path
from pydantic import BaseModel, Field

import llamarail as lr

EMAIL = """\
Invoice 2041 from Acme Tools, dated 14 March 2025.
The total for 3 hammers and 2 saws is 1,297.50 euros, due on 13/04/2025.
Questions? Call us on 415 555 0132."""


class Invoice(BaseModel):
    vendor: lr.Quote = Field(max_length=40)
    invoice_date: lr.Quoted[date]
    due_date: lr.Quoted[date]
    total: lr.Quoted[Decimal]
    currency: Literal["EUR", "USD", "GBP"]


def main() -> None:
    model = lr.LlamaCpp(model_path())
    print(f"The text:\n{EMAIL}\n")

    done = model.complete(EMAIL, Invoice, instruction="Extract the invoice.")
    print(f"As a Pydantic object:\n{done.value!r}\n")

    print(f"{'Field':14}{'Value':14}{'Confidence':12}In the text")
    for field, value in done.value:
        start, end = done.spans.get(f"/{field}", (0, 0))
        place = f"{EMAIL[start:end]!r}, at {start} to {end}" if end else ""
        print(f"{field:14}{value!s:14}{done.confidence[f'/{field}']:<12.0%}{place}".rstrip())

    pattern = r"\(\d{3}\) \d{3}-\d{4}"
    phone = model.generate(f"{EMAIL}\n\nWhat is the phone number?", lr.regex(pattern))
    print(f"\nIts phone number, as {pattern}:\n{phone}")


if __name__ == "__main__":
    main()
