"""Who can reach a queue, and what a plan makes of it."""

import pytest

from rabbit_setup._model.clients import ByName, Client, VhostClients
from rabbit_setup._plan.facts import Applications
from tests.support.plans import broker_like, files, hazards_of, holding, live_plan
from tests.support.topologies import declared

LOSES = "loses-messages queue q"
CHANGED = {"arguments": {"x-team": "a"}}


def wait_queue(bindings=(), **arguments):
    named = {f"x-{name.replace('_', '-')}": value for name, value in arguments.items()}
    return {
        "arguments": {"x-message-ttl": "1h", "x-dead-letter-exchange": "", **named},
        "bindings": list(bindings),
    }


@pytest.mark.parametrize("after", [{}, {"q": CHANGED}], ids=["pruned", "replaced"])
@pytest.mark.parametrize(
    ("wait", "reaches"),
    [
        (wait_queue(dead_letter_routing_key="q"), True),
        (wait_queue(dead_letter_routing_key="other"), False),
        (wait_queue(), True),
        (wait_queue([{"exchange": "amq.fanout"}]), True),
        (wait_queue([{"exchange": "amq.direct", "routing_key": "q"}]), True),
        (wait_queue([{"exchange": "amq.topic", "routing_key": "#"}]), True),
        (wait_queue([{"exchange": "amq.direct", "routing_key": "other"}]), False),
    ],
)
def test_dead_letters_come_by_name_with_a_key_or_by_their_own(wait, reaches, after):
    broker = broker_like(files({"queues": {"q": {}, "wait": wait}}))

    plan = live_plan(broker, files({"queues": {**after, "wait": wait}}), {"wait": holding(10)})

    assert (LOSES in hazards_of(plan.steps)) == reaches


def dead_letters_to(name, **more):
    return {"arguments": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": name, **more}}


@pytest.mark.parametrize(
    ("feeder", "target", "loses"),
    [
        (dead_letters_to("q"), {}, False),
        (dead_letters_to("q", **{"x-single-active-consumer": True}), {}, True),
        (dead_letters_to("q"), dead_letters_to("feeder"), True),
    ],
    ids=["in order", "one that cannot be paused", "a circle"],
)
def test_queues_that_are_replaced_together_are_put_in_order(feeder, target, loses):
    def side(queue_type):
        return files(
            {"queues": {"feeder": {**feeder, "type": queue_type}, "q": {**target, "type": queue_type}}}
        )

    plan = live_plan(broker_like(side("classic")), side("quorum"), holding(5, consumers=1))

    assert (LOSES in hazards_of(plan.steps)) == loses
    assert [key.name for keys in plan.dead_letters.ordered.values() for key in keys] == (
        [] if loses else ["feeder"]
    )


@pytest.mark.parametrize(
    ("by_name", "why_no_catch", "loses"),
    [
        (ByName(True), None, False),
        (ByName(None), None, False),
        (ByName(False), "no administrator", False),
        (ByName(True), "no administrator", True),
        (ByName(None, has_counters=False), "no administrator", True),
    ],
)
def test_what_cannot_be_caught_is_a_hazard_unless_nobody_publishes_by_name(by_name, why_no_catch, loses):
    facts = Applications(by_name={"v": by_name}, why_no_catch={"v": why_no_catch})

    plan = live_plan(
        broker_like(files({"queues": {"q": {}}})), files({"queues": {"q": CHANGED}}), {}, applications=facts
    )

    assert (LOSES in hazards_of(plan.steps), bool(plan.caught)) == (loses, why_no_catch is None)


@pytest.mark.parametrize(
    ("facts", "loses"),
    [
        (Applications(by_name={"v": ByName(False)}), False),
        (Applications(by_name={"v": ByName(None, has_counters=False)}), True),
        (
            Applications(
                {"v": VhostClients(of_other_protocols=[Client("c", "u", "h", 1)])}, by_name={"v": ByName()}
            ),
            True,
        ),
    ],
)
def test_a_pruned_queue_with_consumers_may_receive_where_publishes_are_not_counted(facts, loses):
    plan = live_plan(broker_like(files({"queues": {"q": {}}})), files({}), holding(0, 1), applications=facts)

    assert (LOSES in hazards_of(plan.steps)) == loses


APP = [Client("c", "u", "h", 1)]
TTL = {"x-message-ttl": "1h"}


def replacement_loses(arguments, counts, clients, by_name):
    before, after = ({"queues": {"q": {"arguments": {**arguments, "x-team": team}}}} for team in "ab")
    facts = Applications({"v": clients}, by_name={"v": by_name})
    plan = live_plan(broker_like(files(before)), files(after), counts, applications=facts)
    return LOSES in hazards_of(plan.steps)


@pytest.mark.parametrize(
    ("arguments", "consumers", "connected", "has_counters", "loses"),
    [
        (TTL, 0, APP, False, True),
        ({"x-expires": "1h"}, 0, APP, False, True),
        ({"x-max-length": 5}, 0, APP, False, True),
        (TTL, 0, APP, True, False),
        (TTL, 0, [], False, False),
        (TTL, 1, APP, False, False),
        ({}, 0, APP, False, False),
        ({**TTL, "x-dead-letter-exchange": "amq.fanout"}, 0, APP, False, False),
    ],
)
def test_a_swap_may_end_a_poller_that_no_counter_shows(arguments, consumers, connected, has_counters, loses):
    clients, by_name = VhostClients(connected), ByName(has_counters=has_counters)

    assert replacement_loses(arguments, holding(0, consumers), clients, by_name) == loses


@pytest.mark.parametrize(
    ("has_one_active", "consumers", "transactional", "loses"),
    [(True, 1, APP, True), (True, 0, APP, False), (True, 1, [], False), (False, 1, APP, False)],
)
def test_nothing_saves_a_late_commit_behind_a_single_active_consumer(
    has_one_active, consumers, transactional, loses
):
    arguments = {"x-single-active-consumer": has_one_active}
    clients = VhostClients(APP, transactional=transactional)

    assert replacement_loses(arguments, holding(0, consumers), clients, ByName(False)) == loses


def test_a_shovel_spares_the_queue_in_the_vhost_that_it_reads():
    shovel = {
        "src-uri": "amqp:///b",
        "src-queue": "feed",
        "dest-uri": "amqp://",
        "dest-exchange": "amq.fanout",
    }

    def side(queues):
        vhosts = {name: {"owns": "all", "queues": queues} for name in "ab"}
        vhosts["a"]["parameters"] = {"shovel": {"s": shovel}}
        return declared({"rabbitmq": "4.2", "vhosts": vhosts})

    plan = live_plan(broker_like(side({"feed": {}})), side({}), {})

    assert [(step.action, step.key.address()) for step in plan.steps] == [("delete", "queue/a/feed")]


@pytest.mark.parametrize(
    ("counts", "has_counters", "connected", "drops"),
    [
        (holding(0, is_polled=True), True, True, True),
        (holding(0), True, True, False),
        (holding(0), False, True, True),
        (holding(0), False, False, False),
    ],
)
def test_a_worker_that_may_poll_a_pruned_queue_is_dropped(counts, has_counters, connected, drops):
    clients = VhostClients([Client("c", "u", "h", 1)] if connected else [])
    facts = Applications({"v": clients}, by_name={"v": ByName(has_counters=has_counters)})

    plan = live_plan(broker_like(files({"queues": {"q": {}}})), files({}), counts, applications=facts)

    assert ("drops-consumers queue q" in hazards_of(plan.steps)) == drops
