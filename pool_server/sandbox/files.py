"""Files and folders into and out of a container. A folder travels as a tar archive."""

from collections.abc import AsyncIterable

from pool_protocol.errors import BadRequest, FileNotFound, IsAFolder, NotAFolder, PermissionDenied
from pool_server.sandbox.jobs import Job
from pool_server.sandbox.output import Capture, Sink
from pool_server.sandbox.programs import program
from pool_server.sandbox.sandbox import Sandbox

Content = bytes | AsyncIterable[bytes]

_TRANSFER_TIMEOUT = 3600
_MISSING, _NO_FOLDER = "No such file or directory", "Not a directory"
_ERRORS: dict[str, type[BadRequest]] = {
    "Permission denied": PermissionDenied,
    "Operation not permitted": PermissionDenied,
    "Read-only file system": PermissionDenied,
    "Is a directory": IsAFolder,
    _NO_FOLDER: NotAFolder,
    "File exists": NotAFolder,  # mkdir says so of a file.
}


async def write_file(
    sandbox: Sandbox, path: str, content: Content, user: str | None = None, mode: str | None = None
) -> None:
    done = await sandbox.run_program(["write_file"], path, mode or "", stdin=content, user=user)
    if done.status != 0:
        raise _failure("write", path, done.message)


async def write_folder(sandbox: Sandbox, path: str, archive: Content, user: str | None) -> None:
    done = await sandbox.run_program(["write_folder"], path, stdin=archive, user=user)
    if done.status != 0:
        raise _failure("write", path, done.message)


async def read_file(sandbox: Sandbox, path: str, sink: Sink, user: str | None = None) -> None:
    if complaint := await _read(sandbox, "read_file", path, sink, user):
        if complaint.endswith((_MISSING, _NO_FOLDER)):
            raise FileNotFound(f"there is no file {path} in the container")
        raise _failure("read", path, complaint)


async def read_folder(sandbox: Sandbox, path: str, sink: Sink, user: str | None) -> None:
    if complaint := await _read(sandbox, "read_folder", path, sink, user):
        if complaint.endswith(f"{path}: {_MISSING}"):
            raise FileNotFound(f"there is no folder {path} in the container")
        raise _failure("read", path, complaint)


async def _read(sandbox: Sandbox, name: str, path: str, sink: Sink, user: str | None) -> str:
    """What went wrong, if anything did."""
    complaint = Capture(16 << 10)
    job = Job(program(name), _TRANSFER_TIMEOUT, args=[path], user=user, must_progress=True)
    ending = await sandbox.run(job, sink, complaint)
    if ending.timed_out:
        raise sandbox.fault(f"cannot read {path}: a program such as cat hangs in the container")
    if ending.status == 0:
        return ""
    return complaint.text().strip() or "the read was interrupted"


def _failure(verb: str, path: str, complaint: str) -> BadRequest:
    lines = complaint.splitlines() or ["no reason was given"]
    line = next((each for each in lines if each.endswith(tuple(_ERRORS))), lines[0])
    subject, _, reason = line.rpartition(": ")
    # Within a folder, say which file it was.
    told = reason if subject.endswith(path) else line
    return _ERRORS.get(reason, BadRequest)(f"path: cannot {verb} {path}: {told}")
