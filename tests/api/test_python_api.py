"""What the commands do for changes, from Python."""

import pytest

from rabbit_setup import Broker, RefusedError, UsageError, compare, load, load_plan
from tests.support.project import command


def test_destroy_and_the_reason_of_each_hazard(project):
    project.write(queues={"a": {}, "b": {}}).apply()
    project.publish("", "a", [b"m"] * 3)
    topology, address = load(project.path), f"queue/{project.vhost}/a"

    with Broker(project.url) as broker:
        (change,) = broker.plan(topology, destroy=True, only=address).changes
        assert change.reasons == {"loses-messages": "it holds 3 messages"}
        with pytest.raises(RefusedError, match="loses-messages"):
            broker.destroy(topology, only=[address])
        assert broker.plan(topology, destroy=True, only=[]).changes == ()
        broker.destroy(topology, only=[address], allow=["loses-messages"])
        assert project.names("queues") == {"b"}
        broker.destroy(topology)

    assert project.definitions() is None


def test_python_and_the_command_line_open_each_others_saved_plans(project, tmp_path):
    path = tmp_path / "plan.json"

    with Broker(project.url) as broker:
        broker.plan(load(project.write(queues={"a": {}}).path)).save(path)
        assert command("apply", "--plan", path, "--url", project.url, "--yes").code == 0
        with pytest.raises(RefusedError, match="has changed since"):
            broker.apply(load_plan(path))
        assert project.write(queues={"b": {}}).run("plan", "--out", path).code == 0
        broker.apply(load_plan(path))

    assert project.names("queues") == {"a", "b"}


def test_two_topologies_are_compared_with_no_broker(tmp_path):
    for name, queue_type in (("old", "classic"), ("new", "quorum")):
        (tmp_path / f"{name}.yml").write_text(f"vhosts: {{v: {{queues: {{q: {{type: {queue_type}}}}}}}}}")

    plan = compare(load(tmp_path / "old.yml"), load(tmp_path / "new.yml"))

    assert [(change.action, change.hazards[0]) for change in plan.changes] == [("replace", "moves-messages")]
    with pytest.raises(UsageError, match="against a broker"):
        plan.save(tmp_path / "plan.json")
    with Broker("http://127.0.0.1:9") as broker, pytest.raises(UsageError, match="cannot be applied"):
        broker.apply(plan)


def test_a_saved_plan_that_is_missing_is_an_error_of_ours(tmp_path):
    with pytest.raises(UsageError, match=r"absent.json\" cannot be read"):
        load_plan(tmp_path / "absent.json")
