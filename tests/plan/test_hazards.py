"""The rules of hazards, as (before, after, what the queues hold) and with no broker."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rabbit_setup._model.counts import Counts
from rabbit_setup._plan.against import plan_against
from rabbit_setup._plan.interim import policies_meanwhile
from tests.support.plans import EMPTY, UNKNOWN, broker_like, files, hazards_of, holding, live_plan

AT_LEAST_ONCE = {
    "dead-letter-exchange": "amq.fanout",
    "dead-letter-strategy": "at-least-once",
    "overflow": "reject-publish",
}
REFUSING = {"overflow": "reject-publish"}
BY_NAME = {"arguments": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"}}
FIVE = holding(5)


def queue(**body):
    return {"queues": {"q": body}}


def under(definition, **body):
    return {**queue(**body), "policies": {"p": {"pattern": "^q$", "definition": definition}}}


def bound(*keys, exchange="topic"):
    bindings = [{"exchange": "x", "routing_key": key} for key in keys]
    return {"exchanges": {"x": {"type": exchange}}, **queue(bindings=bindings)}


def user(permission=None, topic=None, **body):
    return {
        **bound("a"),
        "root": {"users": {"u": body}, "owns": {"users": ["u"]}},
        "permissions": {"u": permission or {"read": ".*"}},
        "topic_permissions": {"u": {"x": {"write": topic, "read": ".*"}}} if topic else {},
    }


MOVES, LOSES, DROPS = (f"{name} queue q" for name in ("moves-messages", "loses-messages", "drops-consumers"))
POLICY_LOSES = "loses-messages policy p"
TOPIC_REVOKED = "revokes-access topic_permission u~x"

CASES = {
    "delete an empty queue": (queue(), {}, EMPTY, set()),
    "delete a full queue": (queue(), {}, FIVE, {LOSES}),
    "delete a queue that is not counted": (queue(), {}, UNKNOWN, {LOSES, DROPS}),
    "delete a queue with only statistics": (queue(), {}, Counts(0, 0, 0, 0), {LOSES}),
    "delete under a consumer": (queue(), {}, holding(0, 1), {DROPS}),
    "delete under traffic": (queue(), {}, holding(0, 1, publish_rate=2.0), {LOSES, DROPS}),
    "new type": (queue(), queue(type="quorum"), FIVE, {MOVES}),
    "new type, no AMQP": (queue(), queue(type="quorum"), holding(5, no_amqp="no"), {LOSES}),
    "replace a stream": (queue(type="stream"), queue(type="quorum"), UNKNOWN, {LOSES, DROPS}),
    "replace an auto-delete queue": (queue(auto_delete=True), queue(), holding(0, 1), {LOSES, DROPS}),
    "a length that fits": (queue(), queue(arguments={"x-max-length": 5}), FIVE, {MOVES}),
    "a length that does not": (queue(), queue(arguments={"x-max-length": 4}), FIVE, {MOVES, LOSES}),
    "a TTL on an empty queue": (queue(), queue(arguments={"x-message-ttl": 9}), EMPTY, {MOVES}),
    "a TTL on a full queue": (queue(), queue(arguments={"x-message-ttl": 9}), FIVE, {MOVES, LOSES}),
    "dead letters by name": (
        {"queues": {"q": {}, "w": BY_NAME}},
        {"queues": {"q": {"type": "quorum"}, "w": BY_NAME}},
        {"w": FIVE},
        {MOVES, LOSES},
    ),
    "a policy's length fits": (queue(), under({"max-length": 5}), FIVE, set()),
    "a policy's length trims": (queue(), under({"max-length": 4}), FIVE, {POLICY_LOSES}),
    "a higher TTL": (under({"message-ttl": 5}), under({"message-ttl": 9}), FIVE, set()),
    "a lower TTL": (under({"message-ttl": 9}), under({"message-ttl": 5}), FIVE, {POLICY_LOSES}),
    "a refusing length trims a classic queue": (
        queue(),
        under({"max-length": 1, **REFUSING}),
        FIVE,
        {POLICY_LOSES},
    ),
    "but not one that refused before": (under(REFUSING), under({"max-length": 1, **REFUSING}), FIVE, set()),
    "a TTL loses its dead-letter exchange": (
        under({"dead-letter-exchange": "d"}, arguments={"x-message-ttl": 9}),
        queue(arguments={"x-message-ttl": 9}),
        FIVE,
        {POLICY_LOSES},
    ),
    "a policy for the new type is pruned too late": (
        queue()
        | {"policies": {"p": {"pattern": "q", "apply_to": "quorum_queues", "definition": {"max-length": 1}}}},
        queue(type="quorum"),
        FIVE,
        {MOVES, LOSES},
    ),
    "at-least-once ends": (
        under(AT_LEAST_ONCE, type="quorum"),
        under(REFUSING, type="quorum"),
        holding(0, kept_dead_letters=2),
        {POLICY_LOSES},
    ),
    "with none kept": (under(AT_LEAST_ONCE, type="quorum"), under(REFUSING, type="quorum"), FIVE, set()),
    "a key is stranded": (bound("a"), bound("b"), EMPTY, {"interrupts-publishers binding x~queue~q~a"}),
    "a key is widened": (bound("a"), bound("#"), EMPTY, set()),
    "an exchange's type": (
        bound("a"),
        bound("a", exchange="direct"),
        EMPTY,
        {"interrupts-publishers exchange x"},
    ),
    "a weight": (
        bound("1", exchange="x-consistent-hash"),
        bound("2", exchange="x-consistent-hash"),
        EMPTY,
        {"interrupts-publishers binding x~queue~q~1"},
    ),
    "a shorter ladder": (queue(retry=["1s", "2s"]), queue(retry=["1s"]), FIVE, set()),
    "a tag is lost": (user(tags=["management"]), user(tags=[]), EMPTY, {"revokes-access user u"}),
    "a tag is gained": (user(tags=[]), user(tags=["management"]), EMPTY, set()),
    "a pattern narrows": (user(), user({"read": "^q$"}), EMPTY, {"revokes-access permission u"}),
    "a pattern widens": (user({"read": "^q$"}), user(), EMPTY, set()),
    "a topic permission narrows": (user(topic=".*"), user(topic="^a"), EMPTY, {TOPIC_REVOKED}),
    "a topic permission opens": (user(topic="^a"), user(topic=".*"), EMPTY, set()),
    "a topic permission is created": (user(), user(topic="^a"), EMPTY, {TOPIC_REVOKED}),
    "for a new user": (bound("a"), user(topic="^a"), EMPTY, set()),
    "a topic permission is deleted": (user(topic="^a"), user(), EMPTY, set()),
}


@pytest.mark.parametrize(("before", "after", "counts", "expected"), CASES.values(), ids=CASES)
def test_hazards(before, after, counts, expected):
    old, new = files(before), files(after)

    assert hazards_of(live_plan(broker_like(old), new, counts).steps) == expected
    assert hazards_of(plan_against(old, new).steps) >= expected - (
        {LOSES} if isinstance(counts, Counts) and counts.no_amqp else set()
    )


@pytest.mark.parametrize(
    ("before", "counts", "method"),
    [
        (queue(), FIVE, "move"),
        (queue(), holding(5, no_amqp="no"), "recreate"),
        (queue(auto_delete=True), EMPTY, "recreate"),
    ],
)
def test_the_plan_states_the_method(before, counts, method):
    (step,) = live_plan(broker_like(files(before)), files(queue(type="quorum")), counts).steps

    assert step.method == method


def test_a_weight_overrules_the_binding_that_an_exchange_had_before_it_became_a_ring():
    old, new = files(bound("1", exchange="direct")), files(bound("2", exchange="x-consistent-hash"))

    steps = live_plan(broker_like(old), new, EMPTY, prune=False).steps

    assert ("delete", "x~queue~q~1") in {(step.action, step.key.name) for step in steps}


def test_a_slow_pattern_that_only_the_broker_has_stops_no_plan():
    theirs = {
        "queues": {"a" * 60 + "-": {}},
        "policies": {"o": {"pattern": "^(a|aa)*$", "definition": REFUSING}},
    }

    steps = live_plan(broker_like(files(theirs)), files(under({"max-length": 1})), prune=False).steps

    assert [step.key.name for step in steps] == ["p", "q"]


def some(**choices):
    return st.fixed_dictionaries({}, optional=choices)


LIMITS = {"max-length": st.sampled_from([1, 9]), "message-ttl": st.sampled_from([1000, 9000])}
BINDINGS = st.lists(
    st.fixed_dictionaries(
        {"exchange": st.sampled_from("xy"), "routing_key": st.sampled_from(["1", "2", "#"])}
    ),
    max_size=2,
)
QUEUES = st.one_of(
    some(
        type=st.sampled_from(["classic", "quorum"]),
        arguments=st.one_of(
            some(**{f"x-{key}": value for key, value in LIMITS.items()}), st.just(BY_NAME["arguments"])
        ),
        bindings=BINDINGS,
        declared_by=st.just("app"),
    ),
    st.sampled_from([{"type": "stream"}, {"auto_delete": True}]),
)
POLICIES = st.fixed_dictionaries(
    {
        "pattern": st.sampled_from(["^q$", "^[qw]$"]),
        "apply_to": st.sampled_from(["queues", "quorum_queues", "classic_queues"]),
        "priority": st.integers(0, 1),
        "definition": st.one_of(some(**LIMITS).filter(bool), st.sampled_from([AT_LEAST_ONCE, REFUSING])),
    }
)
EXCHANGES = st.fixed_dictionaries(
    {"type": st.sampled_from(["topic", "direct", "fanout", "x-consistent-hash"])}
)
PATTERNS = st.sampled_from([".*", "^q$", "^(?!amq)", ""])
SECTIONS = st.fixed_dictionaries(
    {
        "owns": st.sampled_from(["all", {"queues": ["q"]}, {"policies": ["*"]}]),
        "queues": some(q=QUEUES, w=QUEUES, r=some(retry=st.sampled_from([["1s"], ["1s", "2s"], ["3s"]]))),
        "default_queue_type": st.sampled_from([None, None, "classic", "quorum"]),
        "exchanges": some(x=EXCHANGES, y=EXCHANGES),
        "policies": some(p=POLICIES, o=POLICIES),
        "permissions": some(u=some(read=PATTERNS, write=PATTERNS)),
        "topic_permissions": some(u=some(x=st.fixed_dictionaries({"write": PATTERNS, "read": PATTERNS}))),
        "root": some(
            users=some(u=some(tags=st.sampled_from([[], ["management"]]))), owns=st.just({"users": ["u"]})
        ),
    }
)
COUNTS = st.sampled_from([UNKNOWN, EMPTY, holding(5, 1, kept_dead_letters=1, publish_rate=1.0)])


@settings(max_examples=400)
@given(SECTIONS, SECTIONS, COUNTS, st.booleans())
def test_every_hazard_of_a_live_plan_is_also_in_a_comparison_of_the_files(before, after, counts, prune):
    old, new = files(before), files(after)

    live = live_plan(broker_like(old), new, counts, prune=prune)

    assert hazards_of(live.steps) <= hazards_of(plan_against(old, new).steps)


@pytest.mark.parametrize(
    ("policy", "meanwhile", "loses"),
    [
        (
            {"definition": {"dead-letter-exchange": "d", "delivery-limit": 3}},
            {"dead-letter-exchange": "d"},
            False,
        ),
        ({"definition": {"dead-letter-exchange": "e"}}, {"dead-letter-exchange": "e"}, False),
        ({"apply_to": "quorum_queues"}, {}, True),
    ],
)
def test_a_policy_that_changes_with_the_type_keeps_the_old_queue_or_is_a_hazard(policy, meanwhile, loses):
    def side(queue_type, **more):
        ours = {"pattern": "^q$", "definition": {"dead-letter-exchange": "d"}, **more}
        return files({"queues": {"q": {"type": queue_type}}, "policies": {"p": ours}})

    plan = live_plan(broker_like(side("classic")), side("quorum", **policy), Counts(consumers=1))
    [old] = (step.before for step in plan.steps if step.key.kind == "queue")

    assert policies_meanwhile(plan.transition).effective(old) == meanwhile
    assert ("loses-messages queue q" in hazards_of(plan.steps)) == loses
