"""Export, then load, is equal: for awkward objects that another client made on a real broker."""

import itertools

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from rabbit_setup import Broker, load
from rabbit_setup._model.resource import canonical

LOOKALIKES = [
    "no",
    "null",
    "~",
    "404",
    "1.10",
    "010",
    "1e3",
    "<<",
    "${x}",
    "$${",
    "...",
    "*.a",
    "#",
    "- a",
    "a: b",
    "10m",
]
NAMES = st.sampled_from(LOOKALIKES) | st.text("a0 \t/%+?#~\\'\"{[,:&!|é🐇\x85\u2028", min_size=1, max_size=6)
TEXTS = NAMES | st.sampled_from(["", "a\nb", "."])
SCALARS = TEXTS | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.sampled_from([1.0, -0.5, 1e300, 1e-7])
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, min_size=1, max_size=2),
    max_leaves=3,
)
TABLES = st.dictionaries(NAMES, VALUES, max_size=3)
SETTINGS = st.fixed_dictionaries(
    {"message-ttl": st.integers(0, 10**7) | st.sampled_from([60_000, 86_400_000])},
    optional={
        "max-length-bytes": st.sampled_from([0, 1, 1000, 1024, 3 * 10**9]),
        "dead-letter-exchange": NAMES,
    },
)
QUEUES = st.builds(
    lambda own, known: own | {f"x-{key}": value for key, value in known.items()}, TABLES, SETTINGS
)


def named(values):
    return st.dictionaries(NAMES, values, min_size=2, max_size=4)


def test_export_then_load_is_equal(each_broker, vhost, write):
    numbers = itertools.count()

    @settings(max_examples=12, phases=[Phase.generate])
    @given(NAMES, named(TABLES), named(QUEUES), named(SETTINGS), st.data())
    def check(suffix, exchanges, queues, policies, data):
        name = f"{vhost}-{next(numbers)}{suffix}"
        ends = [*(("queue", queue) for queue in queues), *(("exchange", x) for x in exchanges)]
        parts = st.tuples(st.sampled_from(list(exchanges)), st.sampled_from(ends), TEXTS, TABLES)
        # The broker cannot list a binding that has both arguments and a "~" in its key.
        listable = parts.filter(lambda part: not ("~" in part[2] and part[3]))
        bindings = data.draw(st.lists(listable, min_size=3, max_size=8))
        each_broker.put("vhosts", name)
        for policy, definition in policies.items():
            each_broker.put("policies", name, policy, body={"pattern": r"^\.", "definition": definition})
        for kind, objects in (("exchanges", exchanges), ("queues", queues)):
            for one, arguments in objects.items():
                each_broker.put(kind, name, one, body={"durable": True, "arguments": arguments})
        for source, (kind, destination), key, arguments in bindings:
            body = {"routing_key": key, "arguments": arguments}
            each_broker.post("bindings", name, "e", source, kind[0], destination, body=body)

        with Broker(each_broker.url) as ours:
            topology = load(write("export.yml", ours.export(vhost=name)))
            plan = ours.plan(topology)
        each_broker.delete("vhosts", name)

        assert (plan.changes, plan.unmanaged) == ((), ())
        of_kind = topology._declared.of_kind
        for kind, table, made in (
            ("exchange", "arguments", exchanges),
            ("queue", "arguments", queues),
            ("policy", "definition", policies),
        ):
            assert canonical({found.key.name: found[table] for found in of_kind(kind)}) == canonical(made)
        assert {canonical(list(found.attributes.values())) for found in of_kind("binding")} == {
            canonical([source, *end, key, arguments]) for source, end, key, arguments in bindings
        }

    check()
