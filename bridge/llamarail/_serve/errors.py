"""Every way that a request can fail, as a status and a body in OpenAI's shape."""

from http import HTTPStatus
from typing import Any

from starlette.responses import Response

from llamarail._backends.http import OutageError, StatusError
from llamarail._chat.template import TemplateError
from llamarail._errors import OutputError
from llamarail._serve.wire import json_response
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
