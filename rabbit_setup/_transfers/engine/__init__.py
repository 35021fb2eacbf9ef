"""The decisions of every transfer. No I/O, so the tests run them against a model of a broker.

The rule: a message is never put where it can be dropped, unless a consumer is there to take it.
docs/concepts/replacement.md tells the steps as a user sees them.
"""
