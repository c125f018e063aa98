"""Documents whose long values are copied word for word. They are made up, and model-written."""

from pydantic import BaseModel, Field


class Notice(BaseModel):
    sender: str
    subject: str = Field(description="the subject line, word for word")
    problem: str = Field(description="the paragraph about the problem, word for word")
    request: str = Field(description="the paragraph with the request, word for word")


NOTICES = [
    """Sender: Northgate Property Management
Subject: Interruption of the water supply in the east wing on Thursday 14 May
Dear residents, thank you for your patience during the recent work on the lifts.
Problem: A routine inspection found that the main valve in the basement of the east wing has \
corroded and can no longer be closed by hand, so it has to be replaced before the summer.
Request: Please fill enough containers for drinking and cooking on Wednesday evening, keep \
all taps closed between nine and three, and tell the caretaker if you depend on water for \
medical reasons.
The car park stays open as usual. Our office hours are unchanged.""",
    """Sender: Harbour Freight and Customs
Subject: Shipment 48213 is being held at the port of Rotterdam
We are writing about the twelve pallets of ceramic tiles that left Valencia last Monday.
Problem: The commercial invoice gives a gross weight of 9,400 kilograms while the bill of \
lading gives 9,840 kilograms, and customs will not release the container until the two \
documents agree.
Request: Please ask your supplier for a corrected invoice with a signature and a company \
stamp, and send it to our import desk by Friday noon so that no storage charges arise.
Our rates for the next quarter are attached for your information.""",
    """Sender: University Library, Digital Services
Subject: Changes to remote access for electronic journals from next term
This message goes to all staff and research students.
Problem: The proxy server that we have used since 2011 does not support the sign-in method \
that most publishers now require, and several large collections can no longer be reached \
from outside the campus.
Request: Please install the new browser extension before the first of October, replace any \
saved links that contain the old proxy address, and report journals that still ask you for \
payment.
Printed journals and the reading rooms are not affected.""",
]
