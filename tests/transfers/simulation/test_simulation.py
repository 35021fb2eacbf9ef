"""The real engine and the real plan, against a model of a broker.

benchmarks/simulation.py runs more seeds.
"""

from collections import Counter

import pytest

from rabbit_setup._transfers.engine.actions import Carry, Do
from tests.transfers.simulation.losses import LossError
from tests.transfers.simulation.scenarios import Scenario, Shape, pick
from tests.transfers.simulation.story import simulate

_SEEDS = 250
_ENGINE = "rabbit_setup._transfers.engine"


@pytest.mark.parametrize("first", range(0, 2500, _SEEDS))
def test_nothing_is_lost(first):
    stories = map(simulate, range(first, first + _SEEDS))
    outcomes = Counter(story.outcomes[0] for story in stories if not story.may_lose)

    # Neither a hazard on every plan nor giving up at once may pass for safety.
    assert outcomes.total() > 0.75 * _SEEDS
    assert outcomes["done"] > 0.2 * _SEEDS
    assert set(outcomes) == {"done", "paused", "rolled back", "stuck", "killed"}


def test_a_change_that_nothing_hinders_is_done():
    def is_easy(each):
        is_healthy = (each.fault, each.habit) == ("none", "prompt") and each.statistics != "absent"
        return is_healthy and each.consumers in ("quick", "slow") and each.way in ("exchange", "transaction")

    outcomes = {seed: simulate(seed).outcomes[0] for seed in range(2500, 5000) if is_easy(pick(seed))}

    assert len(outcomes) > 50
    assert {seed: outcome for seed, outcome in outcomes.items() if outcome != "done"} == {}


def shapes(limit, names="qqq", kind="classic", **more):
    return [Shape(name, kind, limit, edition, **more) for edition, name in enumerate(names, 1)]


@pytest.mark.parametrize("limit", ["ttl", "expiry", "length", "bytes"])
@pytest.mark.parametrize("change", ["rename", "migrate"])
def test_nothing_is_taken_from_a_worker_whose_polls_no_counter_shows(change, limit):
    scenario = Scenario(
        change, *shapes(limit, "qbc"), consumers="polling", habit="never", statistics="absent"
    )

    assert not simulate(1, scenario).may_lose


def test_other_messages_prove_nothing_about_copies_that_were_not_taken():
    queues = shapes("ttl", kind="quorum", has_one_active=True)
    scenario = Scenario("replace", *queues, backlog=0, habit="requeues copies", way="name", statistics="late")

    steps = [what[-1] for _, what in simulate(282, scenario).broker.log]

    assert Do.RECALL in steps
    assert Do.SETTLE not in steps[: steps.index("stuck")]


def test_copies_are_not_tried_on_our_own_tap():
    scenario = Scenario(
        "replace",
        *shapes("nothing", kind="quorum"),
        consumers="polling",
        habit="requeues copies",
        way="name",
        statistics="late",
        fault="refused write",
        fault_at=16,
    )

    steps = [what[-1] for _, what in simulate(1, scenario).broker.log]

    assert Do.SWAP not in steps[: steps.index(Do.UNTAP)]
    assert not any(isinstance(step, Carry) for step in steps[: steps.index(Do.UNTAP)])


@pytest.mark.parametrize(
    "seed", [5445, 30431, 30960, 34788, 41975, 47822, 69158, 78145, 101858, 125260, 136446, 136956]
)
def test_rare_stories_end_well(seed):
    assert simulate(seed).outcomes[-1] in ("done", "rolled back")


@pytest.mark.parametrize("limit", ["ttl", "expiry", "length"])
def test_going_back_gives_nothing_to_a_queue_whose_unseen_poller_may_have_ended(limit):
    old, new = Shape("q", "classic", limit, 1), Shape("q", "classic", "nothing", 2)
    scenario = Scenario(
        "replace", old, new, new, 0, "polling", habit="never", statistics="absent", fault="refused queue"
    )

    story = simulate(1, scenario)

    assert (story.outcomes[0], story.may_lose) == ("stuck", False)


def always(value):
    return lambda *_, **__: value


# Each rule, what takes its place, and a seed that then finds a loss. If it no longer does, later ones are
# tried.
_RULES = [
    ("decision.NEW_QUEUE_SECONDS", 0, 208),
    ("decision.seconds_until_known", always(0), 8),
    ("clearing.last_routed_arrival", lambda diverted_at: diverted_at, 13),
    ("clearing.is_proved_clear", always(True), 1),
    ("clearing.must_await_other", always(False), 3488),
    ("clearing.may_miss_a_dead_letter", always(False), 35714),
    ("clearing.catch_then_swap", always(Do.SWAP), 8),
    ("clearing.BY_NAME_SECONDS", 0, 15),
    ("decision.catch_then_swap", always(Do.SWAP), 1884),
    ("phases.last_idle", lambda now, old: now if old.in_hand == old.ready == 0 else None, 10),
    ("phases.is_near_expiry", always(False), 1476),
    ("phases.may_overflow", always(False), 2256),
    ("safety.seconds_until_durable", always(0), 793),
    ("safety.threats", always([]), 17),
    ("safety.must_await_return", always(False), 1693),
    ("safety.must_guard", always(False), 619),
    ("safety.is_timed", always(False), 35),
    ("safety.must_rescue", always(False), 12080),
    ("safety.may_leave_a_poller", always(False), 17083),
    ("safety.may_have_bindings", always(True), 1099),
    ("safety.needs_trial", always(False), 10),
    ("safety.may_have_originals", always(True), 10),
    ("safety.must_try_copies_first", always(False), 49708),
    ("trial._FAILING_SECONDS", 0, 134020),
    ("trial.Trial.shows_failure", always(False), 10),
    ("safety.is_blind_to_failures", always(False), 3708),
    ("safety.seconds_in_flight", always(0), 18),
    ("room.within_length", lambda turn: turn.facts.waiting, 55),
    ("room.within_bytes", always(None), 139),
    ("handover.has_caught_up", always(True), 5289),
    ("Move._of_publishers", always(()), 361),
    ("Move._of_transactions", always(()), 42739),
    ("Move._may_be_polled", always(False), 31674),
    ("Move._of_dead_letters", always(()), 989),
]


def take_out(monkeypatch, rule, stand_in):
    home = "rabbit_setup._plan.moves" if rule.startswith("Move.") else _ENGINE
    monkeypatch.setattr(f"{home}.{rule}", stand_in)


def first_loss(seeds):
    for seed in seeds:
        try:
            simulate(seed)
        except LossError:
            return seed
        except AssertionError:
            continue
    return None


@pytest.mark.parametrize(("rule", "stand_in", "seed"), _RULES, ids=[rule for rule, *_ in _RULES])
def test_without_a_rule_a_loss_is_found(monkeypatch, rule, stand_in, seed):
    take_out(monkeypatch, rule, stand_in)
    found = first_loss(range(seed, seed + 10_000))
    monkeypatch.undo()

    assert found is not None
    simulate(found)


def test_a_failure_tells_its_seed_and_its_steps(monkeypatch):
    take_out(monkeypatch, "clearing.is_proved_clear", always(True))
    seed = first_loss(range(100))

    with pytest.raises(LossError, match=rf"(?s)Seed {seed}: Lost by .*Scenario\(.*Do\.SWAP.*drops"):
        simulate(seed)
