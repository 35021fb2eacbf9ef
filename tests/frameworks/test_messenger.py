"""With the real Symfony Messenger."""

import pytest

from tests.support.brokers import eventually
from tests.support.php import SERIALIZERS, Messenger, dsn


@pytest.mark.parametrize("serializer", SERIALIZERS)
def test_messenger_retries_and_parks(project, tmp_path, serializer):
    transports = {
        "async": {"dsn": dsn(project, "messages"), "retry_strategy": {"delay": 50}},
        "failed": {"dsn": dsn(project, "failed")},
    }
    project.write().set_up()
    app = Messenger(tmp_path, transports, failure_transport="failed", serializer=serializer)
    app.run("setup")
    app.send("async", ["bad"], failures=99)
    with app.working("async"):
        eventually(lambda: project.ready("failed"), 10)
    assert app.attempts() == ["bad"] * 4
