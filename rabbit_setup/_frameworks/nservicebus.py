"""NServiceBus. The headers are those of its FaultsHeaderKeys."""

import re
from datetime import datetime

from rabbit_setup._frameworks.base import Framework
from rabbit_setup._frameworks.failure_headers import FailureHeaders


class _NServiceBusHeaders(FailureHeaders):
    def parse_time(self, value: str) -> datetime | None:
        """Such as `2026-01-02 03:04:05:123456 Z`."""
        return super().parse_time(re.sub(r":([0-9]{6}) Z$", r".\1Z", value))


FRAMEWORK = Framework(
    "NServiceBus",
    correlation_header="NServiceBus.CorrelationId",
    failures=_NServiceBusHeaders(
        exception="NServiceBus.ExceptionInfo.ExceptionType",
        text="NServiceBus.ExceptionInfo.Message",
        traceback="NServiceBus.ExceptionInfo.StackTrace",
        time="NServiceBus.TimeOfFailure",
        queue="NServiceBus.FailedQ",
        dropped=r"NServiceBus\.(ExceptionInfo\..*|FailedQ|TimeOfFailure|FLRetries|Retries(\.Timestamp)?)",
    ),
)
