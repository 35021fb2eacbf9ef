"""Manifests of the messaging topology operator."""

import json
from pathlib import Path

import yaml

from rabbit_setup import load
from tests.support.project import command

OPERATOR = Path(__file__).parent / "fixtures" / "operator.yml"


def manifest(kind, cluster="main", **spec):
    spec["rabbitmqClusterReference"] = {"name": cluster}
    return {"apiVersion": "rabbitmq.com/v1beta1", "kind": kind, "metadata": {"name": "m"}, "spec": spec}


def partition(order):
    binding = {
        "exchange": "clicks",
        "routing_key": str(order),
        "arguments": {"x-stream-partition-order": order},
    }
    return {"type": "stream", "bindings": [binding]}


def test_every_kind_has_the_operators_defaults():
    result = command("convert", OPERATOR)
    assert "warning" not in result.err
    assert "example-only" not in result.out + result.err
    assert result.tree["users"] == {
        "shop-app": {
            "password": "${MQ_SHOP_APP_PASSWORD}",
            "tags": ["management"],
            "limits": {"max-channels": 5},
        }
    }
    assert result.tree["vhosts"]["shop"] == {
        "tags": ["café"],
        "default_queue_type": "quorum",
        "limits": {"max-queues": 50},
        "exchanges": {"clicks": {"type": "direct"}, "orders": {"type": "topic", "durable": False}},
        "queues": {
            "billing": {
                "type": "classic",
                "arguments": {"x-message-ttl": "1m"},
                "bindings": [{"exchange": "orders", "routing_key": "*.paid"}],
            },
            "clicks-0": partition(0),
            "clicks-1": partition(1),
        },
        "policies": {"short": {"pattern": "^billing", "definition": {"max-length": 10}}},
        "operator_policies": {
            "cap": {"pattern": "^billing", "apply_to": "queues", "definition": {"max-length": 20}}
        },
        "parameters": {
            "federation-upstream": {
                "origin": {
                    "uri": ["${MQ_SHOP_ORIGIN_URI}"],
                    "message-ttl": "5s",
                    "prefetch-count": 10,
                    "reconnect-delay": 0,
                    "trust-user-id": False,
                }
            },
            "shovel": {
                "copy": {
                    "src-uri": ["amqp:///shop"],
                    "src-queue": "billing",
                    "src-delete-after": 10,
                    "dest-uri": [
                        "amqp://copy:${MQ_SHOP_COPY_DEST_URI_1_PASSWORD}@a.example",
                        "amqp://b.example",
                    ],
                    "dest-exchange-key": "404",
                    "dest-queue-args": {"x-queue-type": "quorum"},
                }
            },
        },
        "permissions": {"shop-app": {"write": "^orders$", "read": ".*"}},
        "topic_permissions": {"shop-app": {"orders": {"write": "^eu", "read": ""}}},
    }


def test_with_secrets_takes_them_from_the_manifests():
    assert (
        command("convert", OPERATOR, "--with-secrets").tree["users"]["shop-app"]["password"] == "example-only"
    )


def test_a_folder_of_manifests_and_a_list_give_the_same(write, tmp_path):
    manifests = list(yaml.safe_load_all(OPERATOR.read_bytes()))
    (tmp_path / "k8s").mkdir()
    for number, one in enumerate(manifests):
        write(f"k8s/{number}.yaml", "---\n" + yaml.safe_dump(one) + "---\n")
    listed = write("list.json", {"apiVersion": "v1", "kind": "List", "items": manifests})
    assert command("convert", "k8s").out == command("convert", listed).out == command("convert", OPERATOR).out


def test_clusters_stay_apart(write):
    manifests = [
        manifest(kind, cluster, **spec)
        for cluster in ("eu", "us")
        for kind, spec in (("Queue", {"name": cluster}), ("User", {}), ("Shovel", {"name": "s"}))
    ]
    path = write("m.yml", yaml.safe_dump_all(manifests))

    result = command("convert", path)
    keys = load(write("t.yml", result.out))._declared.resources
    assert {(key.connection, key.kind, key.name) for key in keys if key.kind in ("queue", "user")} == {
        ("eu", "queue", "eu"),
        ("eu", "user", "m"),
        ("us", "queue", "us"),
        ("us", "user", "m"),
    }
    assert "MQ_EU_S_SRC_URI" in result.err
    assert "MQ_US_S_SRC_URI" in result.err
    assert command("convert", path, "--connection", "us").tree["vhosts"]["/"]["queues"] == {"us": {}}
    assert 'They are for "eu", "us"' in command("convert", path, "--connection", "asia").err


def test_what_has_no_counterpart_is_reported(write):
    manifests = [
        manifest("Queue", name="q", deletionPolicy="retain"),
        manifest("SchemaReplication"),
        manifest("User"),
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "unused"},
            "stringData": {"a": "hunter2"},
        },
        {"apiVersion": "other.example/v1", "kind": "Queue", "metadata": {"name": "theirs"}},
    ]
    result = command("convert", write("m.yml", "\n---\n".join(map(json.dumps, manifests))))
    expected = {
        1: "deletionPolicy",
        3: "SchemaReplication",
        5: 'it is called "m"',
        7: '"unused"',
        9: '"theirs"',
    }
    for line, (number, words) in zip(result.err.splitlines()[:-2], expected.items(), strict=True):
        assert line.startswith(f"m.yml:{number}:")
        assert words in line
    assert "hunter2" not in result.out + result.err


def test_a_hash_in_a_secret_is_sha512(write):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}
    secret["stringData"] = {"username": "u", "password": "ignored", "passwordHash": "abcd"}
    path = write(
        "m.yml", yaml.safe_dump_all([secret, manifest("User", importCredentialsSecret={"name": "s"})])
    )
    users = command("convert", path, "--with-secrets").tree["users"]
    assert users == {"u": {"password_hash": "abcd", "hashing_algorithm": "sha512"}}


def test_a_few_bytes_cannot_ask_for_endless_partitions(write):
    result = command(
        "convert", write("m.yml", yaml.safe_dump(manifest("SuperStream", name="m", partitions=10**9)))
    )
    assert "more than 10,000 partitions" in result.err
    assert "vhosts" not in result.out
