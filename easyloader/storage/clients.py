"""One request for a range of bytes, through an fsspec file system.

Each answer says which version of the object it came from. fsspec's own ``cat_file`` drops that, and
over HTTP also accepts the whole file in place of a range, so HTTP and S3 are asked through the
file system's session. Any other is asked for the version after each read.
"""

import re
import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

#: A request may take this long, and a second more for each so many bytes.
_TIMEOUT_SECONDS, _SLOWEST_BYTES_A_SECOND = 60, 1 << 14
#: What fsspec's file systems call the facts that change when an object does.
_VERSION_FIELDS = (
    "ETag", "etag", "generation", "md5Hash", "sha", "blob_id", "CRC", "mtime", "modify", "created",
    "updated", "LastModified", "Last-Modified", "last_modified", "modificationTime", "date_time",
)  # fmt: skip
#: File systems that are not asynchronous, such as FTP's and zip's, have one connection or position.
_one_at_a_time = threading.RLock()


class Answer(NamedTuple):
    data: bytes
    #: Of the whole object.
    size: int
    #: Empty if the server gives none.
    version: str


class Refusal(Exception):
    """An answer that cannot be used. Its message is ours, and so holds no secret."""

    def __init__(self, reason: str, status: int = 0) -> None:
        super().__init__(reason)
        self.status = status


def _total_size(content_range: str | None, start: int, stop: int) -> int:
    found = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", content_range or "")
    if found is None:
        raise Refusal("the server ignores requests for ranges; download the file instead")
    first, last, size = map(int, found.groups())
    if (first, last + 1) != (start, min(stop, size)):
        raise Refusal("the server sent another range than was asked for")
    return size


async def _from_http(fs: Any, path: str, start: int, stop: int) -> Answer:
    wanted = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
    options = fs.kwargs | {"headers": {**fs.kwargs.get("headers", {}), **wanted}}
    session = await fs.set_session()
    async with session.get(fs.encode_url(path), **options) as response:
        status, headers = response.status, response.headers
        if status == 416:
            raise Refusal("it is empty, or was cut short after it was opened")
        if status >= 300:
            raise Refusal(f"the server answered {status}", status)
        if headers.get("Content-Encoding", "identity") not in ("identity", ""):
            raise Refusal("the server compresses it, so that ranges of it cannot be read")
        size = _total_size(headers.get("Content-Range") if status == 206 else None, start, stop)
        version = headers.get("ETag") or headers.get("Last-Modified", "")
        return Answer(await response.read(), size, version)


async def _from_s3(fs: Any, path: str, start: int, stop: int) -> Answer:
    bucket, key, version = fs.split_path(path)
    options = {"VersionId": version} if version else {}
    # In fsspec, the underscore marks the asynchronous form of a public method.
    response = await fs._call_s3(
        "get_object", Bucket=bucket, Key=key, Range=f"bytes={start}-{stop - 1}", **options
    )
    try:
        size = _total_size(response.get("ContentRange"), start, stop)
        return Answer(await response["Body"].read(), size, response.get("ETag", ""))
    finally:
        response["Body"].close()


def _from_any(fs: Any, path: str, start: int, stop: int) -> Answer:
    with nullcontext() if fs.async_impl else _one_at_a_time:
        data = fs.cat_file(path, start=start, end=stop)
        fs.invalidate_cache(path)
        facts: Mapping[str, Any] = fs.info(path)
    version = " ".join(str(facts[name]) for name in _VERSION_FIELDS if facts.get(name))
    if facts.get("size") is None:
        raise Refusal("its size is not known")
    return Answer(data, facts["size"], version)


_BY_PROTOCOL: dict[str, Callable[..., Any]] = {"http": _from_http, "s3": _from_s3}


def request(fs: Any, path: str, start: int, stop: int) -> Answer:
    from fsspec.asyn import sync  # type: ignore[import-untyped]

    protocol = fs.protocol if isinstance(fs.protocol, str) else fs.protocol[0]
    if protocol not in _BY_PROTOCOL or not fs.async_impl:
        return _from_any(fs, path, start, stop)
    timeout = _TIMEOUT_SECONDS + (stop - start) // _SLOWEST_BYTES_A_SECOND
    return sync(fs.loop, _BY_PROTOCOL[protocol], fs, path, start, stop, timeout=timeout)
