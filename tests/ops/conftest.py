import pytest

from tests.support.sites import Site


@pytest.fixture
def make_site(tmp_path, capsys, monkeypatch, vhost):
    """`make_site(broker, text)`: the YAML of one vhost, applied."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)

    def make(broker, text, root=""):
        site = Site(broker, vhost, capsys)
        site.write(text, root)
        site.apply()
        return site

    return make


@pytest.fixture
def offline(tmp_path, capsys, monkeypatch):
    """For commands that need no broker. The vhost is `media`."""
    monkeypatch.chdir(tmp_path)
    return Site(None, "media", capsys)
