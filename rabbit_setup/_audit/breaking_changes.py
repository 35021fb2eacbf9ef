"""The breaking changes in RabbitMQ's release notes that the management API cannot show.

Rules check the others: mirroring, the default delivery limit, `frame_max`, transient queues,
`queue-master-locator`, `x-queue-version` and a global prefetch.
"""

from collections.abc import Iterator

from rabbit_setup._model.version import Version

_UNSEEN = {
    Version(3, 13): {
        "nodes": "Erlang 26 is needed; mqtt.subscription_ttl stops the boot; openSUSE Leap has no package",
        "TLS": "shovels, federation and LDAP verify the server's certificate",
        "monitoring": "/api/queues has fewer metrics; node_health_check does nothing",
        "clients": "with Khepri, a new binding can reach other nodes late",
    },
    Version(4, 0): {
        "clients": "a message may have 16 MiB by default, not 128; "
        "x-death no longer counts on in a message that is published again",
        "AMQP 1.0": "a message needs a body, and its annotations must begin with x-; "
        "a shovel that connects must run on 3.13.7 or later",
        "nodes": "Erlang 26.2 is needed; classic_queue.default_version = 1, "
        "cluster_formation.randomized_startup_delay_range, mqtt.default_user, mqtt.default_password, "
        "amqp1_0.default_user and amqp1_0.default_vhost are gone",
        "monitoring": "several metrics of disk I/O are gone",
    },
    Version(4, 1): {
        "clients": "those not connected now need a frame_max of 8192 too, as amqplib has from 0.10.7",
        "MQTT": "a packet may have 16 MiB by default, not 256",
        "nodes": "fail_if_no_peer_cert, dh and dhfile are gone from cluster_formation.etcd.ssl_options",
    },
    Version(4, 2): {
        "AMQP 1.0": "a message with no header section is not durable",
        "clients": "a mandatory reply to amq.rabbitmq.reply-to is never returned",
        "nodes": "the settings *.cacerts are gone",
        "monitoring": "the metrics rabbitmq_raft_* and rabbitmq_detailed_raft_* have changed",
    },
    Version(4, 3): {
        "AMQP 1.0": "addresses of version 1, such as /queue/NAME, and the filters of amqp_filter_set_bug "
        "are refused by default",
        "clients": "classic queues and streams have no consumer timeout; x-queue-mode is gone; "
        "those not connected now may declare transient queues",
        "nodes": "Mnesia is gone, with RAM nodes and plugins that use it; "
        "cluster_partition_handling does nothing",
        "monitoring": "the broker no longer serves rabbitmqadmin v1",
    },
}


def unseen_changes(now: Version, target: Version) -> Iterator[str]:
    for version, changes in _UNSEEN.items():
        if now < version <= target:
            yield from (f"RabbitMQ {version}, {area}: {what}." for area, what in changes.items())
