"""Spring AMQP. The headers are those of its RepublishMessageRecoverer."""

from rabbit_setup._frameworks.base import Framework
from rabbit_setup._frameworks.failure_headers import FailureHeaders

_BASE64_UUID = "[A-Za-z0-9_-]{22}"

FRAMEWORK = Framework(
    "Spring",
    short_lived_queues=rf"spring\.gen-{_BASE64_UUID}|.+\.anonymous\.{_BASE64_UUID}(?:\.dlq)?",
    failures=FailureHeaders(
        text="x-exception-message",
        traceback="x-exception-stacktrace",
        exchange="x-original-exchange",
        routing_key="x-original-routingKey",
        dropped="x-exception-(message|stacktrace)|x-original-(exchange|routingKey)|retry-count",
    ),
)
