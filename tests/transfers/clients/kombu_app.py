import sys

from kombu import Connection, Queue
from kombu.mixins import ConsumerMixin


class Printer(ConsumerMixin):
    connection = Connection(sys.argv[1])

    def get_consumers(self, consumer, _):
        return [consumer([Queue(sys.argv[2])], on_message=self.handle, prefetch_count=10)]

    def handle(self, message):
        print(message.body if isinstance(message.body, str) else message.body.decode(), flush=True)
        message.ack()


Printer().run()
