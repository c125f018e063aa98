"""JSON on the wire: a body, server-sent events, and every failure in OpenAI's shape.

What is sent is all ASCII. An error may quote a lone surrogate, which has no UTF-8 form, and some
clients end a line at U+2028.
"""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from pydantic_core import from_json
from starlette.responses import Response

from llamarail._backends.http import OutageError, StatusError
from llamarail._chat.template import TemplateError
from llamarail._errors import OutputError
from llamarail._tasks.request import LongPromptError
from llamarail._tasks.settings import FieldError

_HEADERS: dict[int, dict[str, str]] = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
}


class ApiError(Exception):
    """`param` is the field of the request that is to blame."""

    def __init__(
        self, status: int, message: str, *, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    @property
    def details(self) -> dict[str, Any]:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        return {"message": str(self), "type": kind, "param": self.param, "code": self.code}

    @property
    def response(self) -> Response:
        return json_response({"error": self.details}, self.status, _HEADERS.get(self.status))


def as_api_error(error: Exception, chat_field: str = "messages") -> ApiError:
    """OpenAI's clients send a request again after a 5xx, so only a passing fault should get one."""
    match error:
        case ApiError():
            return error
        case FieldError(param=param):
            return ApiError(HTTPStatus.BAD_REQUEST, str(error), param=param)
        case LongPromptError():
            # LangChain and LiteLLM know a full context by these words, and others by the code.
            message, code = f"prompt is too long: {error}", "context_length_exceeded"
            return ApiError(HTTPStatus.BAD_REQUEST, message, param=chat_field, code=code)
        case TemplateError():
            return as_api_error(FieldError(chat_field, str(error)))
        case StatusError(status=HTTPStatus.BAD_REQUEST):
            return ApiError(HTTPStatus.BAD_REQUEST, str(error))
        case OutputError():
            return ApiError(HTTPStatus.UNPROCESSABLE_ENTITY, str(error), code="invalid_output")
        case OutageError():
            return ApiError(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        case StatusError():
            return ApiError(HTTPStatus.BAD_GATEWAY, str(error))
    return ApiError(HTTPStatus.INTERNAL_SERVER_ERROR, f"{type(error).__name__}: {error}")


def read_object(data: bytes) -> dict[str, Any]:
    """Pydantic's parser refuses lone surrogates and deep nesting."""
    try:
        body = from_json(data, allow_inf_nan=False)
        if not isinstance(body, dict):
            raise ValueError(f"it is {json.dumps(body):.40}")
    except ValueError as error:
        raise ApiError(HTTPStatus.BAD_REQUEST, f"the body must be a JSON object: {error}") from None
    return body


def json_response(
    body: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(json.dumps(body), status, headers, "application/json")


def server_event(body: Any) -> str:
    name = f"event: {body['type']}\n" if "type" in body else ""
    return f"{name}data: {json.dumps(body)}\n\n"
