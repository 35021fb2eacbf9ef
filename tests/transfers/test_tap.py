"""The tap, on a real quorum queue."""

from rabbit_setup._amqp.tap import Tap
from rabbit_setup._management.session import Session
from rabbit_setup._management.target import resolve
from rabbit_setup._model.connection import ConnectionSettings


def test_messages_that_were_lent_one_by_one_do_not_return_once_settled(each_project):
    project = each_project
    project.write(queues={"q": {"type": "quorum"}}).apply()
    project.publish("", "q", [b"%d" % number for number in range(81)])
    settings = {"url": project.url, "amqp_url": project.broker.node.amqp_url}
    session = Session(resolve(ConnectionSettings(), settings, 30), "default")

    with session, Tap(session.amqp(project.vhost), "q") as tap:
        tap.lends = True
        for _ in range(80):
            tap.fetch(1)
            tap.begin_reading(1)
            tap.ack([delivery.tag for delivery in tap.take(1)])
        tap.settle()

    assert project.bodies("q") == [b"80"]
