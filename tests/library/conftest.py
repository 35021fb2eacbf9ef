import asyncio
import socket

import pytest

from rabbit_setup import AsyncWorker, Worker
from tests.library.cable import Cable


@pytest.fixture
def deploy(project):
    return project.deploy


@pytest.fixture
def deploy_on_each(each_project):
    return each_project.deploy


@pytest.fixture
def cable_to():
    cables = []

    def cable_to(project):
        cables.append(Cable(project))
        return cables[-1]

    yield cable_to
    for cable in cables:
        cable.close()


@pytest.fixture(params=["sync", "async"])
def work(request):
    """`work(url, queues, handler, **options)` runs a plain handler to the end, in each kind of worker."""

    def work(url, queues, handler, **options):
        options.setdefault("time_limit", 120)
        if request.param == "sync":
            return Worker(url, queues, handler, **options).run()

        async def handle(message):
            await asyncio.sleep(0)
            handler(message)

        return asyncio.run(AsyncWorker(url, queues, handle, **options).run())

    return work


@pytest.fixture
def dead_url():
    """A port that we hold, and that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"amqp://app:secret@127.0.0.1:{held.getsockname()[1]}"
