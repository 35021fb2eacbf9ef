"""AMQP on an I/O thread: connections, confirms, the rules for copying a message, and the mover."""
