"""What is in force on an object can change through something else: a policy, or its own new type."""

from rabbit_setup._model.plan import Changeset
from rabbit_setup._plan.converge import Converge
from rabbit_setup._plan.effects import outdated_copies
from rabbit_setup._plan.output.text import plan_lines
from tests.support.plans import EMPTY, broker_like, files, live_plan


def policy(pattern="^q$", apply_to="queues", priority=0, **definition):
    definition = {key.replace("_", "-"): value for key, value in definition.items()}
    return {"pattern": pattern, "apply_to": apply_to, "priority": priority, "definition": definition}


def plan_of(before, after, prune=False):
    return live_plan(broker_like(files(before)), files(after), EMPTY, prune=prune)


def effects(plan):
    return {
        (step.key.name, effect.subject.name, effect.field.path[0], effect.field.before, effect.field.after)
        for step in plan.steps
        for effect in step.effects
    }


def test_a_new_type_leaves_a_policy_for_the_old_one_and_meets_the_default_delivery_limit():
    for_classic = {"policies": {"dl": policy(apply_to="classic_queues", dead_letter_exchange="dlx")}}

    plan = plan_of({"queues": {"q": {}}, **for_classic}, {"queues": {"q": {"type": "quorum"}}})

    assert effects(plan) == {
        ("q", "q", "dead-letter-exchange", "dlx", None),
        ("q", "q", "delivery-limit", None, 20),
    }
    lines = [line.text.strip() for line in plan_lines(Changeset(tuple(plan.steps)))]
    assert '- dead-letter-exchange = "dlx"  # in force on it' in lines


def test_a_policy_names_the_objects_that_it_takes_from_another_and_says_which_are_not_declared():
    before = {"queues": {"q": {}, "theirs": {}}, "policies": {"low": policy(".*", max_length=5)}}
    after = {"queues": {"q": {}}, "policies": {"high": policy(".*", priority=1, message_ttl=9)}}

    plan = plan_of(before, after)

    assert effects(plan) == {
        ("high", queue, *change)
        for queue in ("q", "theirs")
        for change in (("max-length", 5, None), ("message-ttl", None, 9))
    }
    lines = [line.text.strip() for line in plan_lines(Changeset(tuple(plan.steps)))]
    assert '+ message-ttl = 9  # in force on "theirs", which the files do not declare' in lines


def test_a_pruned_policy_takes_an_alternate_exchange_away():
    before = {
        "exchanges": {"x": {}},
        "policies": {"p": policy("^x$", "all", alternate_exchange="a", max_length=1)},
    }

    assert effects(plan_of(before, {"exchanges": {"x": {}}}, prune=True)) == {
        ("p", "x", "alternate-exchange", "a", None)
    }


def test_what_an_argument_overrules_or_a_field_already_shows_is_no_effect():
    def topology(argument, by_policy):
        queues = {"q": {"arguments": {"x-dead-letter-exchange": argument}}}
        return {"queues": queues, "policies": {"p": policy(dead_letter_exchange=by_policy)}}

    assert effects(plan_of(topology("a", "b"), topology("c", "d"))) == set()


def test_both_the_platform_and_the_team_hear_that_a_copied_policy_is_out_of_date():
    team = {"queues": {"q": {"retry": ["1s"], "dead_letter_via": "policy"}}}
    old, new = ({"policies": {"platform": policy(message_ttl=ttl)}} for ttl in (5000, 9000))

    of_platform = plan_of(team | old, new)
    (warning,) = outdated_copies(of_platform.transition)
    of_team = plan_of(team | old, team | new)

    assert (
        '"q" in vhost "v" follows a copy of the policy "platform", and the copy differs in message-ttl'
        in warning.message
    )
    assert ("rabbit-setup.dead-letter.q", "q", "message-ttl", 5000, 9000) in effects(of_team)
    assert (
        list(outdated_copies(of_team.transition))
        == list(outdated_copies(plan_of(team | old, old).transition))
        == []
    )


def test_a_retry_queue_that_is_classic_only_by_the_vhosts_default_is_warned_of():
    def rules(**queue):
        new = files({"default_queue_type": "classic", "queues": {"q": {"retry": ["1s"], **queue}}})
        return [
            found.rule for found in Converge(new, prune=False).differences(broker_like(files({}))).diagnostics
        ]

    assert (rules(), rules(type="classic"), rules(type="quorum")) == (["classic-by-default"], [], [])
