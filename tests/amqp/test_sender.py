from rabbit_setup._amqp.errors import (
    DeniedError,
    NackedError,
    NoSuchObjectError,
    TooLargeError,
    UnroutableError,
)
from rabbit_setup._amqp.headers import Headers
from rabbit_setup._amqp.messages import Outgoing, Properties
from rabbit_setup._amqp.sender import Sender
from tests.support.messaging import bodies, numbered


def to(queue, body=b"", exchange="", **properties):
    return Outgoing(exchange, queue, Properties(message_id="the same", **properties), body)


def test_each_message_of_a_mixed_batch_gets_its_own_outcome(each_broker, vhost, connection, declare):
    declare("q")
    declare("full", max_length=0, overflow="reject-publish")
    bad = {
        5: (to("nowhere"), UnroutableError),
        10: (to("full"), NackedError),
        15: (to("q", exchange="missing"), NoSuchObjectError),
        20: (to("q", user_id="someone else"), DeniedError),
        25: (to("q", headers=Headers.of({"big": "x" * 140_000})), TooLargeError),
        30: (to("q", expiration="soon"), DeniedError),
    }
    messages = [bad[n][0] if n in bad else to("q", body) for n, body in enumerate(numbered(40))]

    outcomes = Sender(connection).send(messages).outcomes()

    assert {n: type(error) for n, error in enumerate(outcomes) if error} == {n: bad[n][1] for n in bad}
    assert set(bodies(each_broker.take_all(vhost, "q"))) == {m.body for m in messages} - {b""}


def test_bodies_of_any_number_of_frames_arrive_whole(each_broker, vhost, connection, declare):
    declare("q")
    frame = connection.frame_max - 8
    sent = [bytes([size % 251]) * size for size in (0, 1, frame, frame + 1, 3 * frame)]
    assert Sender(connection).send([to("q", body) for body in sent]).outcomes() == [None] * 5
    assert bodies(each_broker.take_all(vhost, "q")) == sent
