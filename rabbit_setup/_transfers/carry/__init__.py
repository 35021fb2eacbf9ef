"""Carry the messages of a work queue and its ladder to another, on the same broker or not."""
