"""Celery."""

from rabbit_setup._frameworks.base import Framework

_BROADCASTS = ("celeryev", "*.pidbox")

FRAMEWORK = Framework(
    "Celery",
    short_lived_queues=r"celeryev\..+|.+\.pidbox",
    telltale_names=("celery", "celeryev.*", *_BROADCASTS),
    broadcast_exchanges=_BROADCASTS,
    compression_header="compression",
)
