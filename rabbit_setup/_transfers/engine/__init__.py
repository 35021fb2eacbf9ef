"""The decisions of every transfer. No I/O, so the tests run them against a model of a broker.

The rule: a message is never put where it can be dropped, unless a consumer is there to take it.
docs/concepts/replacement.md tells the steps as a user sees them.

`runner` reads the `facts`, asks `decision` for one of the `actions`, and performs it. `decision` leaves an
old queue to `clearing`. It leaves the queue as it is to be to `serving`, or to `unattended` while that has no
consumer. Both end in `handover`, and keep to the rules in `safety` and `room`.

`history` is what the run remembers, of which `attendance` is about consumers and `trial` about copies.
"""
