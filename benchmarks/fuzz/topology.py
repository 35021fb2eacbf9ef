"""Fuzz the loader and lint: any bytes must give findings, never an exception. It needs atheris.

python benchmarks/fuzz/topology.py -max_total_time=180
"""

import sys

import atheris

with atheris.instrument_imports(include=["rabbit_setup"]):
    from rabbit_setup._files.topology import load_sources
    from rabbit_setup._lint import check
    from rabbit_setup._model.topology import Source
    from rabbit_setup._terminal.diagnostics import diagnostics_text

import yaml

VALID = """
rabbitmq: "4.2"
variables: {ttl: 10m}
connections: {default: {url: "http://127.0.0.1:9", password: "${PW}", ca_file: ca.pem}}
users: {u: {password_hash: aGFzaA==, hashing_algorithm: sha512, tags: [a], limits: {max-channels: 1}}}
global_parameters: {g: {token: t}}
budgets: {db: {limit: 9, reserved: 1}}
owns: {users: [u]}
vhosts:
  v:
    connection: default
    owns: {queues: [q]}
    ignore: all
    unroutable: {except: [y]}
    limits: {max-queues: 50}
    queue_defaults: {type: quorum, arguments: {x-team: a}, workers: {max: 2, uses: {db: 1}}}
    exchanges: {x: {type: topic, alternate_exchange: y}, y: {type: headers, bindings: [{exchange: x}]}}
    queues:
      q:
        retry: {attempts: 3, delay: 1s, multiplier: 2, max_delay: 1m}
        dead_letter_via: policy
        alerts: {max_silence: 2h}
        bindings: [{exchange: y, routing_key: [a, "#"], arguments: {x-match: all, n: 1}}]
      r: {retry: [1s], arguments: {x-message-ttl: "${ttl}", x-max-length: 5, x-overflow: drop-head}}
      s: {arguments: {x-dead-letter-exchange: x, x-dead-letter-routing-key: k, x-queue-type: classic}}
    policies: {p: {pattern: ^q$, priority: 1, definition: {expires: 1h, federation-upstream: up}}}
    operator_policies: {o: {pattern: s, definition: {max-length: 9}}}
    parameters:
      federation-upstream: {up: {uri: ["amqp://u:${PW}@127.0.0.1:9"], max-hops: 1}}
      federation-upstream-set: {all: [{upstream: up}]}
      shovel: {s: {src-uri: "amqp://", src-queue: q, dest-uri: "amqp://", dest-queue: r}}
    permissions: {u: {consume: [q], publish: [x]}}
    topic_permissions: {u: {x: {write: a, read: b}}}
    routes: [{exchange: x, routing_key: a, headers: {n: 1}, reaches: [q]}]
"""
ODD_VALUES = [
    None,
    "",
    "all",
    "q",
    "(",
    -1,
    0,
    1.5,
    True,
    False,
    [],
    {},
    [None],
    [[]],
    [{}],
    {"a": None},
    "${x}",
]


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def edited(data):
    """The valid file with a few values replaced, moved or removed, which gets past the parser."""
    choices, document = atheris.FuzzedDataProvider(data), yaml.load(VALID, yaml.CSafeLoader)
    for _ in range(choices.ConsumeIntInRange(1, 4)):
        found = list(places(document))
        (holder, key), (other, other_key) = (choices.PickValueInList(found) for _ in range(2))
        match choices.ConsumeIntInRange(0, 3):
            case 0:
                holder[key] = yaml.safe_load(yaml.safe_dump(choices.PickValueInList(ODD_VALUES)))
            case 1:
                holder[key] = choices.ConsumeUnicodeNoSurrogates(8)
            case 2:
                holder[key] = yaml.load(
                    yaml.dump(other[other_key], Dumper=yaml.CSafeDumper), yaml.CSafeLoader
                )
            case _:
                del holder[key]
    return yaml.dump(document, Dumper=yaml.CSafeDumper, encoding="utf-8")


def fuzz(data):
    valid, text = Source(VALID.encode()), Source(edited(data[1:]) if data[:1] < b"\xc0" else data[1:])
    alone, beside, over = ({"a": text}, {}), ({"a": valid, "b": text}, {}), ({"a": valid}, {"b": text})
    declared = load_sources(*(alone, alone, beside, over)[sum(data[:1]) % 4])
    diagnostics_text(check(declared), declared.sources)


if __name__ == "__main__":
    atheris.Setup(sys.argv, fuzz)
    atheris.Fuzz()
