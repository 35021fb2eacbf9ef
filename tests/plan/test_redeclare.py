"""Objects that applications declare, and whether the broker would still accept their declarations."""

import pytest

from rabbit_setup._model.clients import Client, Consumer, VhostClients
from rabbit_setup._model.errors import RefusedError
from rabbit_setup._model.plan import Changeset
from rabbit_setup._plan.consent import Consent
from rabbit_setup._plan.converge import Converge
from rabbit_setup._plan.facts import Applications
from tests.support.plans import EMPTY, broker_like, files, holding, live_plan
from tests.support.topologies import in_vhost

APP = {"declared_by": "app"}
TO_QUORUM = {"default_queue_type": "quorum"}
WORKER = Client("c1", "worker", "10.0.0.1", 4000, "billing")


def queue(**body):
    return {"queues": {"q": body}}


def exchange(**body):
    return {"exchanges": {"x": body}}


def steps(before, after, counts=EMPTY, applications=None):
    return live_plan(
        broker_like(files(before)), files(after), counts, prune=False, applications=applications
    ).steps


def reasons(found):
    return [hazard.reason for step in found for hazard in step.hazards if hazard.name == "breaks-redeclare"]


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        (queue(), queue(**APP, type="quorum"), "its type"),
        (queue(), queue(**APP, arguments={"x-message-ttl": 5}), "x-message-ttl"),
        (queue(arguments={"x-max-priority": 5}), queue(**APP), "x-max-priority"),
        (queue(durable=False), queue(**APP), "its durable"),
        (queue(), queue(**APP, arguments={"x-team": "a"}), None),
        (queue(), queue(type="quorum"), None),
        (queue(), queue(**APP) | TO_QUORUM, None),
        (queue(), queue(**APP, type="quorum") | TO_QUORUM, "its type"),
        (queue(), queue(**APP, type="classic") | TO_QUORUM, '"q" will stay classic'),
        (queue(), TO_QUORUM, '"q" will stay classic'),
        (queue(), queue(type="classic") | TO_QUORUM, None),
        (queue(auto_delete=True), TO_QUORUM, None),
        (queue(type="quorum"), TO_QUORUM, None),
        (exchange(), exchange(**APP, type="topic"), "its type"),
        (exchange(), exchange(**APP, alternate_exchange="a"), "alternate-exchange"),
        (exchange(), exchange(**APP, arguments={"x-team": "a"}), None),
    ],
)
def test_the_hazard_names_what_would_be_refused(before, after, named):
    assert [named in reason for reason in reasons(steps(before, after))] == ([True] if named else [])


@pytest.mark.parametrize(("vhost", "refused"), [({}, []), (TO_QUORUM, ["x-max-priority"])])
def test_relaxed_checks_skip_other_arguments_if_the_declaration_is_surely_classic(vhost, refused):
    before, after = queue(arguments={"x-max-priority": 5}), queue(**APP, type="quorum") | vhost
    found = reasons(steps(before, after, EMPTY, Applications(has_relaxed_checks=True)))
    assert [reason.split()[-1] for reason in found] == refused


def test_relaxed_checks_accept_the_old_type_but_no_other_expiry():
    relaxed = Applications(has_relaxed_checks=True)

    assert reasons(steps(queue(), queue(**APP, type="quorum"), EMPTY, relaxed)) == []
    (reason,) = reasons(
        steps(queue(), queue(**APP, type="quorum", arguments={"x-expires": 9}), EMPTY, relaxed)
    )
    assert reason.endswith("for x-expires")


@pytest.mark.parametrize(("configure", "is_hazard"), [(".*", True), ("^$", False)])
def test_consumers_that_may_declare_it_count_only_if_it_is_swapped_under_them(configure, is_hazard):
    access = {"permissions": {"worker": {"configure": configure, "read": ".*"}}}
    clients = Applications({"v": VhostClients([WORKER], {"q": [Consumer(WORKER, prefetch=5)]})})

    found = steps(queue() | access, queue(type="quorum") | access, holding(0, 1), clients)

    assert ['"billing" of user "worker"' in reason for reason in reasons(found)] == [True] * is_hazard
    assert ('may declare it: "worker"' in " ".join(found[0].notes)) == is_hazard
    assert "mark it `declared_by: app`" in " ".join(found[0].notes)
    Consent(["moves-messages"]).check(Changeset(tuple(found)))
    interrupting = Consent(["moves-messages", "interrupts-consumers"])
    if is_hazard:
        with pytest.raises(RefusedError, match="--allow breaks-redeclare=queue/v/q"):
            interrupting.check(Changeset(tuple(found)))
    else:
        interrupting.check(Changeset(tuple(found)))


@pytest.mark.parametrize(
    ("after", "advice"),
    [
        (
            queue(arguments={"x-message-ttl": 5}),
            '"pattern": "^q$", "apply_to": "queues", "definition": {"message-ttl": 5}',
        ),
        (queue(retry=["1s"]), "`dead_letter_via: policy`"),
        (queue(arguments={"x-max-priority": 5}), None),
        (queue(type="quorum", arguments={"x-message-ttl": 5}), None),
    ],
)
def test_the_plan_says_how_a_policy_would_do(after, advice):
    notes = [note for step in steps(queue(), after) for note in step.notes if "no replacement" in note]

    assert [advice in note for note in notes] == ([True] if advice else [])


def test_queues_that_wait_their_turn_under_a_new_default_are_named():
    queues = {"queues": {f"q{n}": APP for n in range(102)}}

    (vhost,) = [step for step in steps(queues, queues | TO_QUORUM) if step.key.kind == "vhost"]

    assert 'is refused: "q0", "q1"' in vhost.notes[-2]
    assert vhost.notes[-1].endswith('wait longest: "q100", "q101".')


def test_retry_adds_nothing_to_the_queue_and_its_other_bindings_are_no_drift():
    live = broker_like(files(queue(arguments={"x-max-priority": 5}, bindings=[{"exchange": "amq.topic"}])))
    marked = {**APP, "arguments": {"x-max-priority": 5}}

    plain, retrying = (
        Converge(files(queue(**marked, **more)), prune=True).differences(live)
        for more in ({}, {"retry": ["1s"]})
    )

    assert (plain.steps, plain.unmanaged) == ([], [])
    assert {step.action for step in retrying.steps} == {"create"}
    assert "rabbit-setup.dead-letter.q" in {step.key.name for step in retrying.steps}


def test_queue_defaults_mark_every_queue_but_those_that_say_otherwise():
    topology = files(
        {"queue_defaults": {**APP, "retry": ["1s"]}, "queues": {"a": {}, "b": {"declared_by": "files"}}}
    )

    assert {key.name: ladder.via_policy for key, ladder in topology.ladders.items()} == {
        "a": True,
        "b": False,
    }


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ({"arguments": {"x-dead-letter-exchange": "theirs"}}, "own x-dead-letter-exchange would beat"),
        ({"dead_letter_via": "arguments"}, "Nothing can be added"),
        ({"arguments": {"x-dead-letter-exchange": "q.dead"}}, None),
    ],
)
def test_arguments_that_would_beat_the_policy_are_an_error(body, error):
    found = in_vhost(**queue(**APP, retry=["1s"], **body)).diagnostics

    assert [error in diagnostic.message for diagnostic in found] == ([True] if error else [])
