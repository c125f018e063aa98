"""Every way that a request can fail, as a status and a body in OpenAI's shape."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from starlette.responses import Response

from llamarail._backends.http import OutageError, StatusError
from llamarail._chat.template import TemplateError
from llamarail._errors import ConstraintError, OutputError
from llamarail._serve.responses import json_response
from llamarail._tasks.request import LongPromptError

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
    def body(self) -> dict[str, Any]:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        details = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        return {"error": details}

    @property
    def response(self) -> Response:
        return json_response(self.body, self.status, _HEADERS.get(self.status))


def bad_field(param: str, cause: str) -> ApiError:
    return ApiError(HTTPStatus.BAD_REQUEST, f"{param}: {cause}", param=param)


@contextmanager
def blaming(param: str) -> Iterator[None]:
    """Report the library's complaints about its arguments as a fault of one field."""
    try:
        yield
    except (TypeError, ValueError, ConstraintError) as error:
        raise bad_field(param, str(error)) from error


def as_api_error(error: Exception) -> ApiError:
    """OpenAI's clients send a request again after a 5xx, so only a passing fault should get one."""
    match error:
        case ApiError():
            return error
        case LongPromptError():
            code = "context_length_exceeded"
            return ApiError(HTTPStatus.BAD_REQUEST, str(error), param="messages", code=code)
        case TemplateError():
            return bad_field("messages", str(error))
        case StatusError(status=HTTPStatus.BAD_REQUEST):
            return ApiError(HTTPStatus.BAD_REQUEST, str(error))
        case OutputError():
            return ApiError(HTTPStatus.UNPROCESSABLE_ENTITY, str(error), code="invalid_output")
        case OutageError():
            return ApiError(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        case StatusError():
            return ApiError(HTTPStatus.BAD_GATEWAY, str(error))
    return ApiError(HTTPStatus.INTERNAL_SERVER_ERROR, f"{type(error).__name__}: {error}")
