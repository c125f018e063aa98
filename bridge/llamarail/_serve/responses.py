"""JSON on the wire, whole or as server-sent events.

It is all ASCII. An error may quote a lone surrogate, which has no UTF-8 form, and some clients end
a line at U+2028.
"""

import json
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

END_OF_STREAM = "data: [DONE]\n\n"


def json_response(
    body: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(json.dumps(body), status, headers, "application/json")


def server_event(body: Any) -> str:
    return f"data: {json.dumps(body)}\n\n"
