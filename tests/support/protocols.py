"""A broker with the MQTT, STOMP and stream plugins, and real clients of every protocol but AMQP 0-9-1."""

import asyncio
import threading
from contextlib import ExitStack

import paho.mqtt.client as mqtt
import rstream
import stomp
from proton.utils import BlockingConnection

from rabbit_setup._sandbox.sandbox import free_ports

HOST = "127.0.0.1"
_PROTOCOLS = ("mqtt", "stomp", "stream")


def start_with_plugins(start_broker, version="4.2"):
    ports = dict(zip(_PROTOCOLS, free_ports(), strict=False))
    config = [f"{protocol}.listeners.tcp.1 = {HOST}:{port}" for protocol, port in ports.items()]
    config += [f"stream.advertised_host = {HOST}", "collect_statistics_interval = 1000"]
    plugins = [f"rabbitmq_{name}" for name in (*_PROTOCOLS, "amqp1_0")]
    return start_broker("protocols", version, config="\n".join(config), plugins=plugins)


class Clients(ExitStack):
    """Each method connects one client to the vhost. They stay until the block ends."""

    def __init__(self, broker, vhost):
        super().__init__()
        self._vhost = vhost
        self._ports = {row["protocol"]: row["port"] for row in broker.get("overview")["listeners"]}

    def amqp_1_0(self):
        address = f"amqp://guest:guest@{HOST}:{self._ports['amqp']}"
        connection = BlockingConnection(address, virtual_host=f"vhost:{self._vhost}", allowed_mechs="PLAIN")
        self.callback(connection.close)
        return connection

    def mqtt(self, client_id, topic=None):
        """Its session outlives it, as a device's does."""
        client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, client_id, clean_session=False)
        client.username_pw_set(f"{self._vhost}:guest", "guest")
        subscribed = threading.Event()
        client.on_subscribe = lambda *_: subscribed.set()
        client.connect(HOST, self._ports["mqtt"])
        client.loop_start()
        self.callback(client.loop_stop)
        self.callback(client.disconnect)
        if topic:
            client.subscribe(topic, qos=1)
            assert subscribed.wait(30)
        return client

    def mqtt_5(self):
        client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, "five", protocol=mqtt.MQTTv5)
        client.username_pw_set(f"{self._vhost}:guest", "guest")
        client.connect(HOST, self._ports["mqtt"])
        client.loop_start()
        self.callback(client.loop_stop)
        self.callback(client.disconnect)

    def stomp(self):
        connection = stomp.Connection([(HOST, self._ports["stomp"])], vhost=self._vhost)
        connection.connect("guest", "guest", wait=True)
        self.callback(connection.disconnect)
        return connection

    def stream(self, name):
        """A consumer of that stream."""
        loop = asyncio.new_event_loop()
        self.callback(loop.close)

        async def subscribe():
            consumer = rstream.Consumer(
                HOST, self._ports["stream"], vhost=self._vhost, username="guest", password="guest"
            )
            await consumer.start()
            await consumer.subscribe(name, lambda *_: None)
            return consumer

        consumer = loop.run_until_complete(subscribe())
        self.callback(lambda: loop.run_until_complete(consumer.close()))
