"""Read a broker's objects in bulk. The number of requests never depends on the number of queues."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import chain, compress
from typing import Any

from rabbit_setup._generated.holding import made_whole, take_rename_marks, unfinished
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.base import Kind
from rabbit_setup._kinds.binding import BINDING, destination_of, source_of
from rabbit_setup._kinds.parameter import CLUSTER_ID, GLOBAL_PARAMETER
from rabbit_setup._kinds.vhost import VHOST
from rabbit_setup._management.client import ApiClient, in_background, in_parallel
from rabbit_setup._management.failures import NotAllowedError, NotFoundError, not_the_api
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.snapshot import Cluster, Snapshot
from rabbit_setup._model.text import printable, quoted
from rabbit_setup._model.version import OLDEST, parse_version


def require_rabbitmq(client: ApiClient, overview: Mapping[str, Any]) -> None:
    """Others copy the API, but not the behaviour that a plan's guarantees rest on."""
    if "lavinmq_version" in overview:
        product = f"LavinMQ {overview['lavinmq_version']}"
    elif "rabbitmq_version" not in overview and "product_name" in overview:
        product = str(overview["product_name"])
    else:
        return
    raise BrokerError(f"{client.target.url} is {printable(product[:80])}. Only RabbitMQ is supported.")


def keeps_statistics(client: ApiClient) -> bool:
    # The first contact cannot tell: it asks for no statistics, and this key then says so too.
    return not client.get("overview", query="columns=rabbitmq_version,disable_stats").get("disable_stats")


_FEW_VHOSTS = 4


def read_cluster(client: ApiClient) -> Cluster:
    """The first contact. Once it has passed, a 404 means "absent" and not "wrong address"."""
    client.target.current_token()  # if its command fails here, no other thread starts it again
    whoami = in_background(lambda: client.get("whoami", query="disable_stats=true"))
    try:
        overview, login = client.get("overview", query="disable_stats=true"), whoami.result()
        require_rabbitmq(client, overview)
        version = parse_version(overview["rabbitmq_version"])
        name, tags = login["name"], login["tags"]
    except NotAllowedError as error:
        raise NotAllowedError(f"{error}. It needs at least the management tag.") from None
    except (NotFoundError, KeyError, TypeError) as error:
        raise not_the_api(client.target, 404 if isinstance(error, NotFoundError) else 200) from None
    if version is None or version < OLDEST:
        raise BrokerError(
            f"RabbitMQ {version or 'of this version'} is not supported; {OLDEST} is the oldest."
        )
    return Cluster(
        name=overview.get("cluster_name", ""),
        version=version,
        login=name,
        tags=frozenset(tags),
        exchange_types=frozenset(row["name"] for row in overview.get("exchange_types", ())),
        default_queue_type=overview.get("default_queue_type", "classic"),
        locks_operator_policies=overview.get("is_op_policy_updating_enabled") is False,
        has_rates=overview.get("rates_mode") != "none",
    )


def read_ports(client: ApiClient) -> dict[str, int]:
    """By protocol. The broker tells only the monitoring and administrator tags."""
    overview = client.get("overview", query="columns=rabbitmq_version,node,listeners")
    # The listeners of the node that answered come last, and win.
    listeners = sorted(overview.get("listeners", ()), key=lambda row: row.get("node") == overview.get("node"))
    return {row["protocol"]: row["port"] for row in listeners}


def read_plugins(client: ApiClient) -> frozenset[str] | None:
    """The enabled plugins and what they depend on, or None if the broker does not say."""
    try:
        nodes = client.rows("nodes", query="columns=name,applications,enabled_plugins")
    except NotAllowedError:
        return None
    running = frozenset(app["name"] for node in nodes for app in node.get("applications", ()))
    return running.union(*(node.get("enabled_plugins", ()) for node in nodes)) if running else None


def read_alarms(client: ApiClient) -> list[str] | None:
    """Such as `memory on rabbit@a`. None if the broker does not say."""
    health = client.health("alarms")
    alarms = [printable(f"{a.get('resource')} on {a.get('node')}") for a in health.get("alarms", ())]
    return alarms if alarms or health.get("status") == "ok" else None


def read_free_disk(client: ApiClient) -> int | None:
    """The bytes that the fullest node can take before its alarm. None if the broker does not say."""
    try:
        nodes = client.rows("nodes", query="columns=name,disk_free,disk_free_limit")
    except NotAllowedError:
        return None
    pairs = ((node.get("disk_free"), node.get("disk_free_limit")) for node in nodes)
    return min(
        (free - limit for free, limit in pairs if isinstance(free, int) and isinstance(limit, int)),
        default=None,
    )


def _vhost_rows(client: ApiClient) -> list[dict[str, Any]]:
    # A vhost that is deleted while the broker makes this list leaves a row with no name.
    return [row for row in client.rows(VHOST.endpoint, query=VHOST.list_query) if "name" in row]


def list_vhosts(client: ApiClient) -> list[str]:
    """Those that the login can see. With the monitoring tag, that is more than it can enter."""
    return [row["name"] for row in _vhost_rows(client)]


def closed_vhosts(client: ApiClient, cluster: Cluster, vhosts: Collection[str]) -> list[str]:
    """Those that exist, and in which the login has no permission."""

    def is_closed(vhost: str) -> bool:
        try:
            client.rows("policies", vhost)
        except (NotFoundError, NotAllowedError) as error:
            return isinstance(error, NotAllowedError)
        return False

    names = [] if cluster.grants("administrator") else sorted(vhosts)
    return list(compress(names, in_parallel(is_closed, names)))


def read_snapshot(client: ApiClient, connection: str, cluster: Cluster, vhosts: Collection[str]) -> Snapshot:
    """All that the login may read at the cluster's level and in these vhosts, which need not exist."""
    try:
        return _read(client, connection, cluster, set(vhosts))
    except (KeyError, TypeError, AttributeError) as error:
        raise BrokerError(f"{client.target.url} sent a list that RabbitMQ would not ({error!r}).") from None


def _read(client: ApiClient, connection: str, cluster: Cluster, wanted: set[str]) -> Snapshot:
    is_administrator = cluster.grants("administrator")
    vhost_rows = _vhost_rows(client)
    visible = {row["name"] for row in vhost_rows}
    present = sorted(wanted & visible)
    # For any other login, the lists of the whole cluster leave vhosts out without a word.
    in_one_list = is_administrator and len(present) > max(_FEW_VHOSTS, len(visible) // 3)

    kinds = [kind for kind in KINDS.values() if kind is not VHOST and cluster.grants(kind.read_tag)]
    lists: list[tuple[Kind, str | None]] = [(VHOST, None)]
    for kind in kinds:
        by_vhost = kind.lists_by_vhost and not in_one_list
        lists += [(kind, name) for name in present] if by_vhost else [(kind, None)]

    def read(kind: Kind, vhost: str | None) -> list[Resource | None]:
        """Each list is converted as it comes, while the broker still makes the longer ones."""
        rows = _with_limits(client, vhost_rows) if kind is VHOST else _list(client, cluster, kind, vhost)
        # What the cluster's lists say of other vhosts shows what the deletion of a user would take along.
        return [
            kind.from_wire(connection, row)
            for row in rows
            if not kind.lists_by_vhost or row["vhost"] in wanted
        ]

    resources: dict[Key, Resource] = {}
    for resource in filter(None, chain.from_iterable(in_parallel(lambda entry: read(*entry), lists))):
        _add(resources, resource)
    cluster_id = resources.get(Key(connection, GLOBAL_PARAMETER.name, "", CLUSTER_ID))
    unread = frozenset(kind.name for kind in KINDS.values() if not cluster.grants(kind.read_tag))
    replacements, marks = unfinished(resources), take_rename_marks(resources)
    return Snapshot(
        connection,
        cluster,
        made_whole(resources, replacements),
        frozenset(present),
        unread,
        cluster_id["value"] if cluster_id else None,
        replacements,
        *marks,
    )


def _with_limits(client: ApiClient, vhost_rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    limits = {row["vhost"]: row["value"] for row in client.rows("vhost-limits")}
    return [{**row, "limits": limits.get(row["name"])} for row in vhost_rows]


def _list(client: ApiClient, cluster: Cluster, kind: Kind, vhost: str | None) -> list[dict[str, Any]]:
    if vhost is None:
        return client.rows(kind.endpoint, query=kind.list_query)
    try:
        return client.rows(kind.endpoint, vhost, query=kind.list_query)
    except NotAllowedError:
        raise _no_access(cluster, vhost) from None


def _no_access(cluster: Cluster, vhost: str) -> NotAllowedError:
    cure = "Ask an administrator for a permission there, or leave the vhost out with --vhost."
    return NotAllowedError(f"{quoted(cluster.login)} has no permission in the vhost {quoted(vhost)}. {cure}")


def require_absent(client: ApiClient, cluster: Cluster, unlisted: Collection[str]) -> None:
    """Only for an administrator does a vhost that is not listed surely not exist."""

    def check(vhost: str) -> None:
        try:
            client.rows("policies", vhost)
        except NotFoundError:
            return
        except NotAllowedError:
            pass
        raise _no_access(cluster, vhost)

    if not cluster.grants("administrator"):
        in_parallel(check, unlisted)


def _add(resources: dict[Key, Resource], resource: Resource) -> None:
    if resource.key.kind == BINDING.name:
        twin = resources.get(resource.key)
        keys = [*(twin.facts["properties_keys"] if twin else ()), *resource.facts["properties_keys"]]
        is_internal = _is_internal(resources, source_of(resource)) or _is_internal(
            resources, destination_of(resource)
        )
        if twin or is_internal:
            resource = replace(resource, facts={"properties_keys": keys, "internal": is_internal})
    resources[resource.key] = resource


def _is_internal(resources: dict[Key, Resource], end: Key) -> bool:
    """The built-in exchanges belong to the broker, but their bindings are the user's."""
    if end.kind == "exchange" and end.name.startswith("amq."):
        return False
    return end in resources and KINDS[end.kind].is_brokers_own(resources[end])
