"""Files at URLs, read through fsspec.

The first answer fixes a file's size and version, and every later one must agree with it.

A URL and its options may hold secrets, and so may the errors of the libraries underneath. Messages
therefore use only the URL without its user and query, and only the kind of such an error, which is
not chained. The identity holds a hash of the URL.
"""

import errno
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from easyloader.errors import DataFileError, require
from easyloader.storage.clients import Answer, Refusal, request
from easyloader.storage.hdf5.paths import expand_pattern, natural_order
from easyloader.storage.sources import MANY_IN_FLIGHT, ByteSource
from easyloader.threads import abandoned, run_waiting

Result = TypeVar("Result")

#: The pauses before each further attempt, in seconds.
RETRY_PAUSES = (0.1, 0.4, 1.6)
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
#: The options that can make one URL lead to different servers, and so are part of its identity.
_SERVER_OPTIONS = ("endpoint_url", "host", "port", "account_name")
_PACKAGE_OF_SCHEME = {"http": "aiohttp", "https": "aiohttp", "s3": "s3fs", "s3a": "s3fs"}

# A scheme must have two letters or more, so that a Windows drive is not taken for one.
_URL = re.compile(r"([a-z][\w+.-]+::)*[a-z][\w+.-]+://", re.IGNORECASE)
#: The user and password in a URL, even if the password holds a slash or a question mark.
_USER = re.compile(r"(?<=://)([^/?]*|[^/:?\[]*:(?!\d+[/?]|:\w+://)[^@]*)@")


def is_url(path: object) -> bool:
    return isinstance(path, str) and _URL.match(path) is not None


def without_secrets(url: str) -> str:
    return re.split(r"[?#]", _USER.sub("", url))[0]


def _safe_description(error: Exception) -> str:
    """What went wrong, in words that cannot hold a secret."""
    if isinstance(error, Refusal):
        return str(error)
    if unknown := re.search(
        r"(unexpected keyword argument|Protocol not known:) '?\w+'?", str(error)
    ):
        return unknown[0]
    number = getattr(error, "errno", 0)
    return type(error).__name__ + (f" ({os.strerror(number)})" if number in errno.errorcode else "")


def _is_transient(error: Exception) -> bool:
    if isinstance(error, Refusal):
        return error.status in _TRANSIENT_STATUSES
    return not isinstance(
        error, FileNotFoundError | PermissionError | TypeError | ValueError | ImportError
    )


def _failure(name: str, error: Exception) -> Exception:
    status = error.status if isinstance(error, Refusal) else 0
    if isinstance(error, FileNotFoundError) or status in (404, 410):
        return FileNotFoundError(errno.ENOENT, f"No such file ({_safe_description(error)})", name)
    if isinstance(error, PermissionError) or status in (401, 403):
        return PermissionError(errno.EACCES, f"Access is denied ({_safe_description(error)})", name)
    if isinstance(error, ImportError):
        return ImportError(f"{name} needs another package: {error}")
    return DataFileError(f"cannot read {name}: {_safe_description(error)}")


def _with_retries(name: str, attempt: Callable[[], Result]) -> Result:
    """Call ``attempt``, again after a transient error. What is raised holds no secrets."""
    for pause in (*RETRY_PAUSES, None):
        try:
            return attempt()
        except Exception as error:
            failure, is_transient = _failure(name, error), _is_transient(error)
        if pause is None or not is_transient:
            break
        if (flag := abandoned.get()) is not None and flag.is_set:
            raise CancelledError
        time.sleep(pause)
    raise failure


class _Server:
    """The file system of a URL, made anew in each process."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.url, self._options = url, dict(options)
        scheme = re.split(":", url)[0].lower()
        for module in ("fsspec", _PACKAGE_OF_SCHEME.get(scheme, "fsspec")):
            require(module, module, f"reading {without_secrets(url)}")
        if _PACKAGE_OF_SCHEME.get(scheme) == "s3fs":  # It would keep only ten requests in flight.
            given = self._options.get("config_kwargs") or {}
            self._options["config_kwargs"] = {"max_pool_connections": MANY_IN_FLIGHT, **given}
        self._by_process: dict[int, tuple[Any, str]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Server, (self.url, self._options)

    def connect(self) -> tuple[Any, str]:
        """The file system, and the URL as a path in it."""
        from fsspec.core import url_to_fs  # type: ignore[import-untyped]

        if os.getpid() not in self._by_process:
            self._by_process[os.getpid()] = url_to_fs(self.url, **self._options)
        return self._by_process[os.getpid()]

    def digest(self, path: str) -> str:
        options = {**(self._options.get("client_kwargs") or {}), **self._options}
        where = self.url, path, [options.get(name) for name in _SERVER_OPTIONS]
        return hashlib.sha256(ascii(where).encode()).hexdigest()


class RemoteFile(ByteSource):
    """A file at a URL. It has a size and an identity once ``connect`` has been called."""

    is_remote = True
    #: The gap spans the nodes of an index that HDF5 puts between chunks.
    gap_bytes, merged_bytes = 1 << 13, 1 << 22

    def __init__(self, server: _Server, path: str, name: str) -> None:
        self._server, self._path, self.name = server, path, name
        self.in_flight = MANY_IN_FLIGHT if server.connect()[0].async_impl else 1
        self._version: str | None = None

    def _request(self, start: int, stop: int) -> Answer:
        def attempt() -> Answer:
            answer = request(self._server.connect()[0], self._path, start, stop)
            if self._version is not None and answer[1:] != (self.size, self._version):
                raise Refusal("it was changed after it was opened; build the dataset again")
            if len(answer.data) != min(stop, answer.size) - start:
                raise Refusal("the answer was not as long as the range", 500)
            return answer

        return _with_retries(self.name, attempt)

    def connect(self) -> None:
        """Learn the size and version from a GET of one byte, since a signed URL may refuse HEAD."""
        if self._version is None:
            _, self.size, self._version = self._request(0, 1)
            identity = self._server.digest(self._path), self.size, self._version
            self.identity = identity if self._version else None

    def fetch(self, start: int, stop: int) -> memoryview:
        return memoryview(self._request(start, stop).data if start < stop else b"")

    def check(self) -> None:
        """There is nothing to do, since each answer's version is checked when it arrives."""


def expand_url(url: str, options: Mapping[str, Any]) -> list[str] | list[RemoteFile]:
    """The file at a URL, or those that it matches as a glob. Local files come as paths."""
    server, name = _Server(url, options), without_secrets(url)
    fs, path = _with_retries(name, server.connect)
    if url.startswith(("file://", "local://")):
        return expand_pattern(path)
    is_web = "://" in path  # There, a question mark starts the query and brackets hold an address.
    if not re.search(r"^[^?]*\*" if is_web else r"[*\[]|\?(?!versionId=)", path):
        return [RemoteFile(server, path, name)]
    fs.invalidate_cache()
    if not is_web and _with_retries(name, lambda: fs.isfile(path)):
        return [RemoteFile(server, path, name)]
    paths = natural_order(_with_retries(name, lambda: fs.glob(path)))
    if not paths:
        raise FileNotFoundError(errno.ENOENT, "No such file", name)
    return [RemoteFile(server, one, without_secrets(fs.unstrip_protocol(one))) for one in paths]


def connect_all(sources: Iterable[object]) -> None:
    run_waiting([one.connect for one in sources if isinstance(one, RemoteFile)], MANY_IN_FLIGHT)
