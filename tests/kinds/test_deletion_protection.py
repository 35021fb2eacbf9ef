"""A vhost's protection from deletion, through plans, exports and definitions."""

import json

import yaml

from tests.support.project import command


def is_protected(project):
    return project.broker.get("vhosts", project.vhost, query="disable_stats=true")["protected_from_deletion"]


def test_it_is_set_kept_carried_over_and_lifted(project, tmp_path):
    saved = tmp_path / "plan.json"
    assert project.write(protected_from_deletion=True).run("plan", "--out", saved).code == 0
    assert command("apply", "--plan", saved, "--yes", "--url", project.url).code == 0
    project.write(description="left out, it stays").apply()
    assert is_protected(project)
    assert "protected from deletion" in project.refused(name="destroy")

    exported = command("export", "--url", project.url, "--vhost", project.vhost).out
    assert yaml.safe_load(exported)["vhosts"][project.vhost]["protected_from_deletion"] is True
    project.path.write_text(exported)
    definitions = json.loads(command("convert", project.path, "--to", "definitions").out)

    project.write(protected_from_deletion=False).apply()
    assert project.run("destroy", "--yes").code == 0
    project.broker.post("definitions", body=definitions)
    assert is_protected(project)
    project.write(protected_from_deletion=False).apply()


def test_an_older_broker_is_refused_it(tmp_path):
    path = tmp_path / "t.yml"
    for value, code in (("true", 1), ("false", 0)):
        path.write_text(f"vhosts: {{v: {{protected_from_deletion: {value}}}}}")
        result = command("lint", path, "--rabbitmq", "3.13")
        assert (result.code, "needs RabbitMQ 4.1" in result.text) == (code, bool(code))
