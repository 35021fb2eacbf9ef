"""`workers` as KEDA's ScaledObjects."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.resource import Key
from rabbit_setup._model.text import quoted
from rabbit_setup._model.workers import Workers
from rabbit_setup._terminal.state_folder import digest

# A label takes 63 characters, and KEDA puts "keda-hpa-" before the name.
_LONGEST_NAME = 54
_DIGEST_LENGTH = 6


def scaled_objects(
    workers: Mapping[Key, Workers],
    deployments: Mapping[str, str],
    namespace: str | None,
    authentication: str | None,
) -> list[dict[str, Any]]:
    """`deployments` are by queue name. Without `authentication`, KEDA reads the URL from the Deployment."""
    if unknown := deployments.keys() - {queue.name for queue in workers}:
        raise UsageError(f"--deployment names {quoted(min(unknown))}, which is no queue with workers.")
    uses = Counter(map(_slug, workers))
    objects = []
    for queue, rule in workers.items():
        name = _slug(queue)
        if not name or len(name) > _LONGEST_NAME or uses[name] > 1:
            stem = name[: _LONGEST_NAME - _DIGEST_LENGTH - 1]
            name = f"{stem}-{digest(queue.vhost, queue.name)[:_DIGEST_LENGTH]}".lstrip("-")
        objects.append(
            {
                "apiVersion": "keda.sh/v1alpha1",
                "kind": "ScaledObject",
                "metadata": {"name": name, **({"namespace": namespace} if namespace else {})},
                "spec": {
                    "scaleTargetRef": {"name": deployments.get(queue.name, name)},
                    "minReplicaCount": rule.wanted(0),
                    "maxReplicaCount": rule.max,
                    **_scaling_down(rule),
                    "triggers": [_trigger(queue, rule, authentication)],
                },
            }
        )
    return objects


def _slug(queue: Key) -> str:
    return re.sub(r"[^a-z0-9]+", "-", f"{queue.vhost}-{queue.name}".lower()).strip("-")


def _scaling_down(rule: Workers) -> dict[str, Any]:
    """Kubernetes's autoscaler stops any pod, busy or not. KEDA itself stops all, once the queue stays empty.

    KEDA does that only for a minimum of zero. With another, nothing else would ever stop a worker.
    """
    behavior = {"scaleDown": {"selectPolicy": "Disabled"}}
    return {} if rule.wanted(0) else {"advanced": {"horizontalPodAutoscalerConfig": {"behavior": behavior}}}


def _trigger(queue: Key, rule: Workers, authentication: str | None) -> dict[str, Any]:
    metadata = {
        "vhostName": queue.vhost,
        "queueName": queue.name,
        "mode": "QueueLength",
        "value": str(rule.messages_per_worker),
        # Over AMQP, KEDA would not count the messages that workers hold.
        "protocol": "http",
    }
    if authentication:
        return {"type": "rabbitmq", "metadata": metadata, "authenticationRef": {"name": authentication}}
    return {"type": "rabbitmq", "metadata": {**metadata, "hostFromEnv": "RABBIT_SETUP_URL"}}
