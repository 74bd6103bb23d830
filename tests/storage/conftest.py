import imagecodecs
import pytest

from easyloader.storage import remote
from tests.storage.servers import serving


@pytest.fixture
def server(tmp_path, monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setattr(remote, "RETRY_PAUSES", (0, 0, 0))
    with serving(tmp_path) as server:
        yield server


@pytest.fixture
def decodes(monkeypatch):
    """A list that gains an item for each gzip chunk that is decoded."""
    calls, decode = [], imagecodecs.deflate_decode

    def counted(*given, **named):
        calls.append(1)
        return decode(*given, **named)

    monkeypatch.setattr(imagecodecs, "deflate_decode", counted)
    return calls
