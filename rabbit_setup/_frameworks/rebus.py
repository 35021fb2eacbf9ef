"""Rebus. The headers are those of its class Headers."""

from rabbit_setup._frameworks.base import Framework
from rabbit_setup._frameworks.failure_headers import FailureHeaders

FRAMEWORK = Framework(
    "Rebus",
    correlation_header="rbs2-corr-id",
    failures=FailureHeaders(
        traceback="rbs2-error-details",
        sent="rbs2-senttime",
        queue="rbs2-source-queue",
        dropped="rbs2-(error-details|source-queue|delivery-count|defer-count)",
    ),
)
