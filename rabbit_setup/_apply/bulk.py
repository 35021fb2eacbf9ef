"""Create many objects through the broker's definitions import, which saves a request for each."""

from collections import defaultdict
from collections.abc import Sequence

from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.base import Request
from rabbit_setup._kinds.binding import has_void_value
from rabbit_setup._management.client import ApiClient
from rabbit_setup._management.journal import Journal
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.plan import Step
from rabbit_setup._model.resource import Attributes
from rabbit_setup._model.snapshot import Cluster
from rabbit_setup._model.version import Since

_WORTHWHILE = 50
_BATCH = 500


def import_creates(client: ApiClient, cluster: Cluster, steps: Sequence[Step], journal: Journal) -> None:
    """`steps` are of one kind and independent. What is not marked done is left to be written singly.

    An import names only one of its errors, and passes over some objects in silence; the read-back sees those.
    """
    kind = KINDS[steps[0].key.kind]
    if not (
        cluster.grants("administrator")
        and cluster.version >= Since.BULK_IMPORT
        and kind.write_tag == "management"
    ):
        return
    by_vhost: dict[str, list[Step]] = defaultdict(list)
    for step in steps:
        if step.action == "create" and not has_void_value(step.resource):
            by_vhost[step.key.vhost].append(step)
    plenty = [creates for creates in by_vhost.values() if len(creates) >= _WORTHWHILE]
    batches = [
        creates[start : start + _BATCH] for creates in plenty for start in range(0, len(creates), _BATCH)
    ]
    # One at a time: the broker spreads an import over its cores, and several at once are slower.
    for batch in batches:
        journal.written.set()
        body = {kind.section: list(map(_row, batch))}
        try:
            client.send(Request("POST", ("definitions", batch[0].key.vhost), body))
        except BrokerError:
            return
        for step in batch:
            journal.succeed(step.key)


def _row(step: Step) -> Attributes:
    ((_, row),) = KINDS[step.key.kind].to_definitions(step.resource)
    return row
