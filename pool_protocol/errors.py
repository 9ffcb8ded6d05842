"""The errors of the protocol. The server raises them and the client raises them again.

A command that fails or a patch that is wrong is a result, never one of these.
"""

from typing import Any, ClassVar


class PoolError(RuntimeError):
    """The pool could not do what was asked. It says nothing about a patch."""

    code: ClassVar[str] = "internal"
    status: ClassVar[int] = 500
    retryable: ClassVar[bool] = False
    """Whether the same request may be sent again: nothing of it has happened."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after

    def to_wire(self) -> dict[str, Any]:
        return {"ok": False, "error": str(self), "code": self.code, "retryable": self.retryable}


class BadRequest(PoolError):
    code, status = "bad_request", 400


class PermissionDenied(BadRequest):
    """The call's user may not do that to the file."""

    code = "permission_denied"


class IsAFolder(BadRequest):
    code = "is_a_folder"


class NotAFolder(BadRequest):
    code = "not_a_folder"


class Unauthorized(PoolError):
    code, status = "unauthorized", 401


class Forbidden(PoolError):
    code, status = "forbidden", 403


class LeaseNotFound(PoolError):
    code, status = "lease_not_found", 404


class ImageNotFound(PoolError):
    code, status = "image_not_found", 404


class FileNotFound(PoolError):
    code, status = "file_not_found", 404


class ProcessNotFound(PoolError):
    code, status = "process_not_found", 404


class OutcomeUnknown(PoolError):
    """The call may have run, and its result is lost. It will not run again under its key."""

    code, status = "outcome_unknown", 409


class LeaseExpired(PoolError):
    code, status = "lease_expired", 410


class ContainerLost(PoolError):
    code, status = "container_lost", 410


class OutputLost(PoolError):
    """A process's output at that offset is no longer kept. The process itself goes on."""

    code, status = "output_lost", 410


class TooLarge(PoolError):
    code, status = "too_large", 413


class PoolFull(PoolError):
    code, status, retryable = "pool_full", 503, True


class EngineUnavailable(PoolError):
    code, status, retryable = "engine_unavailable", 503, True


class RegistryUnavailable(PoolError):
    code, status, retryable = "registry_unavailable", 503, True


ERRORS_BY_CODE: dict[str, type[PoolError]] = {
    error.code: error for error in (*PoolError.__subclasses__(), *BadRequest.__subclasses__())
}
ERRORS_BY_CODE[PoolError.code] = PoolError


class PoolUnreachable(PoolError):
    """No reply came from the pool. Only clients raise this; retry under the same key."""

    code, status, retryable = "pool_unreachable", 503, True


class TaskError(Exception):
    """A file of tasks, predictions or results cannot be used. The message says where and why."""
