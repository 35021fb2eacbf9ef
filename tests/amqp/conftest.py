import pytest

from rabbit_setup._amqp.connection import Connection
from rabbit_setup._amqp.endpoint import Endpoint


@pytest.fixture
def connection(each_broker, vhost):
    each_broker.put("vhosts", vhost)
    with Connection(Endpoint(each_broker.amqp_url(vhost)), timeout=60) as connection:
        yield connection


@pytest.fixture
def declare(each_broker, vhost, connection):
    def declare(queue, kind="classic", **arguments):
        arguments = {f"x-{name.replace('_', '-')}": value for name, value in arguments.items()}
        with each_broker.channel(vhost) as channel:
            channel.queue_declare(queue, durable=True, arguments={"x-queue-type": kind, **arguments})

    return declare
