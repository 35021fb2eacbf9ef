"""Several files, overlays, defaults and variables."""

import pytest

from rabbit_setup import TopologyError, load


def test_a_folder_adds_up_at_any_depth_without_hidden_files_or_its_overlay(files):
    for name in ("a.yml", "team/b.yaml", ".hidden/c.yml", "notes.txt"):
        files.write(
            f"all/{name}", f"vhosts: {{v: {{owns: {{queues: ['{name}']}}, queues: {{'{name}': ~}}}}}}"
        )
    overlay = files.write("all/prod.yml", "vhosts: {v: {queues: {a.yml: {type: quorum}}}}")

    declared = load(files.folder / "all", files.folder / "all/a.yml", overlays=[overlay])._declared

    assert {queue.key.name: queue.attributes.get("type") for queue in declared.of_kind("queue")} == {
        "a.yml": "quorum",
        "team/b.yaml": None,
    }
    assert [scope.owns for scope in declared.scopes.values()] == [{"queues": ["a.yml", "team/b.yaml"]}]


def test_default_paths(files, monkeypatch):
    monkeypatch.chdir(files.folder)
    with pytest.raises(TopologyError, match="rabbit-setup init"):
        load()
    folder = files.write("rabbit-setup/a.yml", "vhosts: {a: ~}")
    assert load() == load(folder)
    file = files.write("rabbit-setup.yml", "vhosts: {b: ~}")
    assert load() == load(file) != load(folder)


def test_one_object_twice_must_mean_the_same(files):
    bindings = "[{exchange: amq.topic, routing_key: [a, b]}]"
    first = "vhosts: {v: {queues: {q: {arguments: {x-expires: 1m}, bindings: " + bindings + "}}}}"
    same = """
        vhosts:
          v:
            queues:
              q:
                durable: true
                arguments: {x-expires: 60000}
                bindings: [{exchange: amq.topic, routing_key: b}, {exchange: amq.topic, routing_key: a}]
    """
    assert files.objects(first, same) == files.objects(first)

    error = files.error(first, same.replace("60000", "5000"))
    assert (error.rule, error.line, "0.yml:1:23" in error.message) == ("conflicting-declaration", 4, True)
    assert files.error("vhosts: {v: {description: a}}", "vhosts: {v: {description: b}}").rule == error.rule
    assert files.error("vhosts: {v: ~, other: {name: v}}").rule == error.rule


def test_an_overlay_merges_maps_replaces_lists_and_removes_with_null(files):
    objects = files.objects(
        """
        variables: {ttl: 1s}
        vhosts:
          v:
            queue_defaults: {arguments: {x-max-length: 1, x-team: a}}
            queues:
              gone: {}
              q:
                arguments: {x-message-ttl: "${ttl}", x-old: 1}
                bindings: [{exchange: amq.topic, routing_key: old}]
        """,
        overlay="""
        variables: {ttl: 2s}
        vhosts:
          v:
            queue_defaults: {arguments: {x-max-length: 9}}
            queues:
              gone: null
              new: {}
              q:
                arguments: {x-old: null, x-team: null}
                bindings: [{exchange: amq.topic, routing_key: null}]
        """,
    )

    assert objects["queue/q"]["arguments"] == {"x-max-length": 9, "x-message-ttl": 2000}
    assert objects["queue/new"]["arguments"] == {"x-max-length": 9}
    assert set(objects) == {"vhost/v", "queue/q", "queue/new", "binding/amq.topic~queue~q~"}


def test_queue_defaults_serve_their_own_file_and_no_generated_queue(files):
    objects = files.objects(
        """
        vhosts:
          v:
            queue_defaults: {retry: [1s], arguments: {x-team: a, x-n: 1}}
            queues:
              a: {arguments: {x-n: 2}}
              plain: {retry: false}
              none: {error_queue: false}
              parks: {retry: false, error_queue: true}
        """,
        "vhosts: {v: {queues: {other: ~}}}",
    )

    queues = {name.removeprefix("queue/") for name in objects if name.startswith("queue/")}
    assert queues == {"a", "a.error", "a.retry.1.1s", "plain", "none", "parks", "parks.error", "other"}
    assert objects["queue/a"]["arguments"].items() >= {"x-team": "a", "x-n": 2}.items()
    assert objects["queue/other"]["arguments"] == {}
    assert "x-team" not in objects["queue/a.error"]["arguments"]


def test_a_fault_in_queue_defaults_is_reported_once(files):
    assert (
        files.error("vhosts: {v: {queue_defaults: {bindings: []}, queues: {a: ~, b: ~}}}").rule
        == "unknown-key"
    )


def test_anchors_and_merge_keys(files):
    objects = files.objects("""
        x-base: &base {type: quorum, durable: true}
        vhosts: {v: {queues: {a: *base, b: {<<: *base, type: stream}}}}
    """)

    assert (objects["queue/a"]["type"], objects["queue/b"]["type"]) == ("quorum", "stream")


def test_variables_come_from_the_option_then_the_environment_then_the_file(files, monkeypatch):
    monkeypatch.setenv("a", "environment")
    monkeypatch.setenv("b", "environment")
    objects = files.objects(
        """
        variables: {a: file, b: file, c: "file-${b}"}
        vhosts: {v: {queues: {"${a} ${b} ${c} ${d:-default} $${e} $f": ~}}}
        """,
        a="option",
    )

    assert "queue/option environment file-environment default ${e} $f" in objects


def test_a_variable_cannot_add_structure(files):
    value = "x}, evil: {a: ${b}"

    assert files.queue('{arguments: {x-team: "${v}"}}', v=value)["arguments"] == {"x-team": value}


def test_a_variable_that_refers_to_itself(files):
    assert "itself" in files.error("variables: {a: '${a}'}\nvhosts: {'${a}': ~}").message


def test_secrets_and_connections_may_stay_unset_and_empty_means_unset(files):
    text = "connections: {default: {url: '${NO_URL}'}}\nusers: {u: {password: '${PW}'}}"

    assert files.objects(text)["user/u"]["password"].unset == ("PW",)
    assert files.objects(text, PW="")["user/u"]["password"].unset == ("PW",)


@pytest.mark.parametrize("content", [b"p w\n", b"p w\r\n", b"\xef\xbb\xbfp w"])
def test_a_password_file_is_relative_to_the_topology(files, content):
    files.write("secrets/u", content)

    assert files.objects("users: {u: {password_file: secrets/u}}")["user/u"]["password"].value == "p w"


def test_the_wrapped_form_alone_gets_the_original_tools_defaults(files):
    body = """
          vhosts:
            "/":
              parameters: {federation-upstream: {up: {uri: "amqp://", max-hops: 3, expires: ~, ack-mode: ~}}}
              policies: {blank: {pattern: ~, apply-to: ~, definition: {ha-mode: ~}}}
    """
    wrapped = files.objects(f"\n        anything:{body}")
    values = [
        dict(found["parameter/federation-upstream~up"]["value"], uri=None)
        for found in (wrapped, files.objects(body))
    ]

    defaults = {
        "prefetch-count": 1000,
        "reconnect-delay": 5,
        "ack-mode": "on-confirm",
        "trust-user-id": False,
    }
    assert values == [{"uri": None, "max-hops": 3, **defaults}, {"uri": None, "max-hops": 3}]
    assert "policy/blank" not in wrapped
    assert [found.rule for found in files.topology(body)._declared.diagnostics] == ["empty-policy"]


def test_connections_must_be_known_and_unambiguous(files):
    assert '"prod"' in files.error("connections: {prod: ~}\nvhosts: {v: {connection: prd}}").help
    assert files.error("connections: {a: ~, b: ~}\nvhosts: {v: ~}").rule == "missing-key"
    assert list(files.topology("connections: {only: ~}\nvhosts: {v: ~}")._declared.connections) == ["only"]
