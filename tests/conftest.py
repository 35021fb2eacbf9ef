"""Brokers for the whole run. They start on first use and are shared by every pytest process.

Set RABBIT_SETUP_TEST_BROKERS to a folder to keep them running there between runs.
Set RABBIT_SETUP_TEST_SERVER to a `rabbitmq-server` script to run it wherever a test asks for 4.2.
`--quick` leaves out the tests that use a broker fixture or have the mark `server`.
`--soak` adds those with the mark `soak`, and repeats the long tests on 3.13.
"""

import os
import shutil
import tempfile
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from rabbit_setup._sandbox.sandbox import HOME_VARIABLE, Sandbox
from tests.support.brokers import RealBroker
from tests.support.project import Project

KEPT = "RABBIT_SETUP_TEST_BROKERS"
FOLDER = "RABBIT_SETUP_TEST_RUN"
SERVER = "RABBIT_SETUP_TEST_SERVER"
VERSIONS = ["4.2", "3.13"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Only the tests that need no broker.")
    parser.addoption("--soak", action="store_true", help="Also the long tests that repeat others.")


def _kept_folder(config):
    return None if config.getoption("quick") else os.environ.get(KEPT)


def _server_for(version):
    return Path(os.environ[SERVER]) if version == "4.2" and os.environ.get(SERVER) else None


def _home(name, version):
    return Path(os.environ[FOLDER], f"{name}-{'given' if _server_for(version) else version}")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        os.environ[FOLDER] = _kept_folder(config) or tempfile.mkdtemp(prefix="rabbit-setup-tests-")
    # No test may reach the developer's own sandbox or broker. `--sandbox` gets the shared 4.2.
    for name in ("URL", "AMQP_URL", "PASSWORD", "TOKEN", "TOKEN_COMMAND", "HTTP_HEADERS"):
        os.environ.pop(f"RABBIT_SETUP_{name}", None)
    os.environ[HOME_VARIABLE] = str(_home("shared", "4.2"))


def _needs_a_server(item):
    return "start_broker" in item.fixturenames or item.get_closest_marker("server")


def _is_soak(item):
    given = item.callspec.params if hasattr(item, "callspec") else {}
    on_3_13 = "3.13" in (given.get("each_broker"), given.get("each_own_broker"))
    return item.get_closest_marker("soak") or (on_3_13 and item.get_closest_marker("long"))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Each process starts on an equal slice. Long tests head the slices, so none runs alone at the end."""
    left_out = _needs_a_server if config.getoption("quick") else _is_soak
    if config.getoption("quick") or not config.getoption("soak"):
        config.hook.pytest_deselected(items=list(filter(left_out, items)))
        items[:] = [item for item in items if not left_out(item)]
    processes = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    long = [item for item in items if item.get_closest_marker("long")]
    ordered = [item for item in items if item not in long]
    for process in range(processes):
        start = process * len(items) // processes
        ordered[start:start] = long[process::processes]
    items[:] = ordered


def pytest_unconfigure(config):
    if not hasattr(config, "workerinput") and not _kept_folder(config):
        for home in Path(os.environ[FOLDER]).iterdir():
            Sandbox(home).down()
        shutil.rmtree(os.environ[FOLDER])


@pytest.fixture(scope="session", autouse=True)
def _no_server_when_quick(pytestconfig):
    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("quick"):
            cure = "this test needs a broker fixture, or pytest.mark.server"
            patch.setattr(Sandbox, "up", lambda *_, **__: pytest.fail(cure))
            # No folder can be made there, so no other process can install or find a server either.
            patch.setenv("XDG_CACHE_HOME", f"{os.devnull}/{cure}")
        yield


@pytest.fixture(scope="session")
def start_broker():
    """`start_broker(name, version, config=…)`: the broker of that name, started unless it runs already."""

    def start(name, version="4.2", prefix="", **options):
        sandbox, server = Sandbox(_home(name, version)), _server_for(version)
        nodes = sandbox.up(None if server else version, **{"server": server, **options})
        return RealBroker(nodes[0], sandbox, prefix)

    return start


@pytest.fixture(scope="session")
def broker(start_broker):
    """The shared 4.2. Other tests use it at the same time: keep to your own vhosts and users."""
    return start_broker("shared", "4.2")


@pytest.fixture(scope="session")
def needs_4_3(start_broker):
    if not os.environ.get(SERVER) or start_broker("shared").version < (4, 3):
        pytest.skip(f"conda-forge has no RabbitMQ 4.3. Set {SERVER} to the rabbitmq-server of one.")


@pytest.fixture(scope="session", params=VERSIONS)
def each_broker(request, start_broker):
    """The shared 4.2, then the shared 3.13."""
    return start_broker("shared", request.param)


def _own(start_broker, version):
    broker = start_broker(f"own-{os.environ.get('PYTEST_XDIST_WORKER', 'main')}", version)
    yield broker
    broker.thaw()


@pytest.fixture
def own_broker(start_broker):
    """A 4.2 that no other test is using, to kill, freeze or read whole. Later tests reuse it."""
    yield from _own(start_broker, "4.2")


@pytest.fixture
def uncounted(own_broker):
    """`own_broker` with `rates_mode = none`."""
    switch = "application:set_env(rabbitmq_management, rates_mode, {0}), "
    switch += "application:set_env(rabbitmq_management_agent, rates_mode, {0})."
    own_broker.ctl("eval", switch.format("none"))
    yield own_broker
    own_broker.ctl("eval", switch.format("basic"))


@pytest.fixture(params=VERSIONS)
def each_own_broker(request, start_broker):
    yield from _own(start_broker, request.param)


@pytest.fixture
def unique():
    """A name that no other test uses, for a vhost or a user."""
    return f"t{uuid.uuid4().hex[:10]}"


@pytest.fixture
def vhost(request, unique):
    """A vhost name for the test's broker fixture. The test creates it.

    Afterwards, the vhosts and users whose names start with it are deleted.
    """
    brokers = [request.getfixturevalue(name) for name in request.fixturenames if name.endswith("broker")]
    yield unique
    for broker in brokers:
        if isinstance(broker, RealBroker) and broker.node.is_running():
            broker.thaw()
            broker.wipe(unique)


@pytest.fixture
def project(tmp_path, broker, vhost):
    return Project(tmp_path, broker, vhost)


@pytest.fixture
def each_project(tmp_path, each_broker, vhost):
    return Project(tmp_path, each_broker, vhost)


@pytest.fixture
def make_project(tmp_path, monkeypatch, vhost):
    """`make_project(broker, text)`: the YAML of one vhost, in the current folder and applied."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)

    def make(broker, text, root=""):
        return Project(tmp_path, broker, vhost).write_text(text, root).set_up()

    return make


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """For commands that need no broker. The vhost is `media`."""
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path, None, "media")
