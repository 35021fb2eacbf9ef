"""Nameko."""

from rabbit_setup._frameworks.base import UUID, Framework

FRAMEWORK = Framework("Nameko", short_lived_queues=rf"rpc\.reply-.+-{UUID}")
