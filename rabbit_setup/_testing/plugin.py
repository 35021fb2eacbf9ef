"""The pytest plugin. pytest loads it in every project that has us installed, so it imports little."""

from collections.abc import Iterator

import pytest

_PATHS = "rabbit_setup_paths"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(_PATHS, "The topology files and folders for the rabbit_url fixture.", type="paths")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "rabbit_setup(*paths, vhost, overlays, variables): the topology for the rabbit_url fixture.",
    )


@pytest.fixture
def rabbit_url(request: pytest.FixtureRequest) -> Iterator[str]:
    """The AMQP URL of a fresh vhost on the sandbox, with the application's topology applied."""
    from rabbit_setup._api.files import load
    from rabbit_setup._files.files import DEFAULT_PATHS
    from rabbit_setup._testing.vhosts import fresh_vhost

    root = request.config.rootpath
    marker = request.node.get_closest_marker("rabbit_setup")
    options = dict(marker.kwargs if marker else {})
    vhost = options.pop("vhost", None)
    options["overlays"] = [root / path for path in options.get("overlays", ())]
    usual = [name for name in DEFAULT_PATHS if (root / name).exists()][:1]
    paths = (marker and marker.args) or request.config.getini(_PATHS) or usual
    with fresh_vhost(load(*(root / path for path in paths), **options), vhost) as url:
        yield url
