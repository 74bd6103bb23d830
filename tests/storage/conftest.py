import pytest

from easyloader.storage import remote
from tests.storage.servers import serving


@pytest.fixture
def server(tmp_path, monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setattr(remote, "RETRY_PAUSES", (0, 0, 0))
    with serving(tmp_path) as server:
        yield server
