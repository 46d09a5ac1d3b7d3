"""A deepagents back end whose commands and file tools obey a session's policy."""

from __future__ import annotations

import asyncio
import json
import os
import threading
import uuid

from ringfence import EditError, PermissionDenied, RingfenceError, Session
from ringfence.hosts._adapting import checked, explained_stderr, extra

with extra("deepagents"):
    from deepagents.backends.protocol import (
        DeleteResult,
        EditResult,
        ExecuteResponse,
        FileDownloadResponse,
        FileUploadResponse,
        GlobResult,
        GrepResult,
        LsResult,
        ReadResult,
        SandboxBackendProtocol,
        WriteResult,
    )
    from deepagents.backends.sandbox import BaseSandbox

__all__ = ["RingfenceSandbox"]

_REFUSED = 125
_CODES = (
    (FileNotFoundError, "file_not_found"),
    (IsADirectoryError, "is_directory"),
    (NotADirectoryError, "invalid_path"),
    (PermissionError, "permission_denied"),
)


class RingfenceSandbox(SandboxBackendProtocol):
    """Pass it as `create_deep_agent(backend=...)`. The caller closes `session`.

    `timeout` is the seconds that a command gets when the model names none.
    """

    def __init__(self, session: Session, *, timeout: float | None = 120) -> None:
        self._session, self._timeout = checked(session, Session), timeout
        self._scripts = _Scripts(session, timeout)

    @property
    def id(self) -> str:
        return self._scripts.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return self._execute(command, timeout, None)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        cancel = threading.Event()
        try:
            return await asyncio.to_thread(self._execute, command, timeout, cancel)
        finally:
            cancel.set()

    def _execute(
        self, command: str, timeout: int | None, cancel: threading.Event | None
    ) -> ExecuteResponse:
        try:
            # To deepagents, a timeout of 0 means none.
            seconds = self._timeout if timeout is None else timeout or None
            result = self._session.bash(command, timeout=seconds, cancel=cancel)
        except RingfenceError as error:
            return ExecuteResponse(str(error), _REFUSED)
        return ExecuteResponse(result.text, result.exit_code, result.truncated)

    def write(self, file_path: str, content: str) -> WriteResult:
        try:
            self._session.write(file_path, content)
        except RingfenceError as error:
            return WriteResult(error=f"Error: {error}")
        return WriteResult(path=file_path)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        try:
            count = self._session.edit(file_path, old_string, new_string, replace_all=replace_all)
        except FileNotFoundError:
            return EditResult(error=f"Error: File '{file_path}' not found")
        except EditError as error:
            return EditResult(error=f"Error: {error}. Multiple matches need replace_all")
        except RingfenceError as error:
            return EditResult(error=f"Error: {error}")
        return EditResult(path=file_path, occurrences=count)

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        try:  # in the jail a hidden file is merely absent, so ask for the reason first
            self._session.read_bytes(file_path, limit=1)
        except PermissionDenied as error:
            return ReadResult(error=str(error))
        except RingfenceError:
            pass  # the script has deepagents' own words for the rest
        return self._scripts.read(file_path, offset, limit)

    def ls(self, path: str) -> LsResult:
        return self._scripts.ls(path)

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        return self._scripts.glob(pattern, path or self._session.workspace)

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> GrepResult:
        folder = path or self._session.workspace
        return self._scripts.grep(pattern, folder, glob, max_count=max_count)

    def delete(self, file_path: str) -> DeleteResult:
        return self._scripts.delete(file_path)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return self._scripts.upload_files(files)

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return self._scripts.download_files(paths)


class _Scripts(BaseSandbox):
    """deepagents' own file scripts, run in the jail. It parses their output, so that stays bare."""

    def __init__(self, session: Session, timeout: float | None) -> None:
        self._session, self._timeout = session, timeout
        self._id = f"ringfence-{uuid.uuid4().hex[:8]}"

    @property
    def id(self) -> str:
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        try:
            # Or a json.py in the workspace would stand in for the one that the scripts import.
            result = self._session.bash(command, env={"PYTHONSAFEPATH": "1"}, timeout=self._timeout)
        except RingfenceError as error:
            return _failed(str(error))
        if result.timed_out or result.exit_code == _REFUSED:
            return _failed(result.text)
        output = result.stdout + (explained_stderr(result) if result.exit_code else "")
        return ExecuteResponse(output, result.exit_code, result.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not os.path.isabs(path):
            return FileUploadResponse(path, "invalid_path")
        try:
            self._session.write(path, content)
        except RingfenceError as error:
            return FileUploadResponse(path, _code(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not os.path.isabs(path):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            return FileDownloadResponse(path, self._session.read_bytes(path))
        except RingfenceError as error:
            return FileDownloadResponse(path, error=_code(error))


def _failed(message: str) -> ExecuteResponse:
    """A failure as the scripts report one. Any other text would be read as an empty folder."""
    return ExecuteResponse(json.dumps({"error": message}), _REFUSED)


def _code(error: RingfenceError) -> str:
    """deepagents' name for an ordinary failure. A refusal keeps its message, with the grant."""
    return next((code for kind, code in _CODES if isinstance(error, kind)), str(error))
