import pytest

from rabbit_setup._management.options import BrokerOptions

ENVIRONMENT = {"url": "http://b", "amqp_url": "amqp://env:pw@b/v", "token": "t"}


@pytest.mark.parametrize(
    ("flags", "inherited"),
    [
        ({}, ENVIRONMENT),
        ({"url": "http://a"}, {"token": "t"}),
        ({"url": "http://u:p@a"}, {}),
        ({"url": "http://b"}, {"amqp_url": "amqp://env:pw@b/v", "token": "t"}),
        ({"host": "a"}, {"url": "http://b", "token": "t"}),
        ({"password": "p/"}, {"url": "http://b", "amqp_url": "amqp://env:p%2F@b/v"}),
        ({"user": "u", "password": "p"}, {"url": "http://b", "amqp_url": "amqp://b/v"}),
    ],
)
def test_a_flag_beats_whatever_in_the_environment_contradicts_it(monkeypatch, flags, inherited):
    for key, value in ENVIRONMENT.items():
        monkeypatch.setenv(f"RABBIT_SETUP_{key.upper()}", value)
    assert BrokerOptions(**flags).overrides() == inherited | flags


def test_publish_goes_to_the_broker_of_its_flag(project, monkeypatch):
    project.write(queues={"q": None}).set_up()
    monkeypatch.setenv("RABBIT_SETUP_AMQP_URL", "amqp://127.0.0.1:15004")
    assert project.cli("publish --routing-key q text", "--exchange", "", "--vhost", project.vhost).code == 0
    assert project.bodies("q") == [b"text"]
