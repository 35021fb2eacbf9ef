"""A value is read as its place needs."""

import pytest

from tests.support.commands import ROOT
from tests.support.project import command


@pytest.mark.parametrize("text", ["404", "1.10", "no", "010", "true", "1e3", "0x1F", "2026-01-01", "12:30"])
def test_names_keys_and_passwords_are_the_text_as_typed(files, text):
    objects = files.objects(f"""
        users:
          u:
            password: {text}
        vhosts:
          v:
            queues:
              {text}:
                bindings:
                  - exchange: amq.topic
                    routing_key: {text}
    """)

    assert objects["user/u"]["password"].value == text
    assert objects[f"binding/amq.topic~queue~{text}~{text}"]["routing_key"] == text


@pytest.mark.parametrize(
    "text", ["60000", '"60000"', "1m", "60s", "60 s", "60_000", "6e4", "60000.0", "+60000", "1min", "0m60s"]
)
def test_durations(files, text):
    assert (
        repr(files.queue(f"{{arguments: {{x-message-ttl: {text}}}}}")["arguments"])
        == "{'x-message-ttl': 60000}"
    )


@pytest.mark.parametrize(
    ("text", "count"), [("10MiB", 10 * 2**20), ("10 mb", 10**7), ("1.5KiB", 1536), ("7", 7)]
)
def test_sizes(files, text, count):
    assert files.queue(f"{{arguments: {{x-max-length-bytes: {text}}}}}")["arguments"] == {
        "x-max-length-bytes": count
    }


@pytest.mark.parametrize(("text", "age"), [("7D", "7D"), ("7d", "7D"), ("1M", "1M"), ("1h30m", "5400s")])
def test_ages_get_the_brokers_spelling(files, text, age):
    assert files.queue(f"{{type: stream, arguments: {{x-max-age: {text}}}}}")["arguments"] == {
        "x-max-age": age
    }


@pytest.mark.parametrize("text", ["true", "True", "TRUE", "yes", "On", "'true'", "y", "1"])
def test_booleans(files, text):
    queue = files.queue(f"{{auto-delete: {text}, arguments: {{x-single-active-consumer: {text}}}}}")

    assert queue["auto_delete"] is queue["arguments"]["x-single-active-consumer"] is True


def test_custom_arguments_keep_their_types_and_null_is_unset(files):
    queue = files.queue(
        "{durable: ~, arguments: {a: 1, b: 1.0, c: true, d: '1', e: [x, {f: 2}], g: ~, h: 1m}}"
    )

    assert (
        repr(queue["arguments"]) == "{'a': 1, 'b': 1.0, 'c': True, 'd': '1', 'e': ['x', {'f': 2}], 'h': '1m'}"
    )
    assert queue["durable"] is True


def test_a_word_that_yaml_versions_read_differently_is_text_with_a_warning(files):
    declared = files.topology("vhosts: {v: {queues: {q: {arguments: {country: NO}}}}}")._declared

    assert [found.rule for found in declared.diagnostics] == ["ambiguous-value"]
    assert next(declared.of_kind("queue"))["arguments"] == {"country": "NO"}


@pytest.mark.parametrize(
    ("line", "rule", "cure"),
    [
        ("retry: [5]", "invalid-value", "5s"),
        ("retry: 5s", "invalid-value", "[1s, 5s, 30s]"),
        ("retry: [0s]", "invalid-value", "above zero"),
        (f"retry: [{'1s, ' * 21}]", "invalid-value", "at most 20"),
        ("retry: {delay: 1s}", "missing-key", "attempts"),
        ("retry: {attempts: 0, delay: 1s}", "invalid-value", "at least"),
        ("retry: {attempts: 99, delay: 1s}", "invalid-value", "at most"),
        ("retry: {attempts: 3, delay: 0s}", "invalid-value", "above zero"),
        ("workers: {max: 0}", "invalid-value", "at least"),
        ("durable: maybe", "invalid-value", "true or false"),
        ("type: Quorum", "invalid-value", '"quorum"'),
        ("arguments: {x-message-ttl: 1M}", "invalid-value", "such as 30s"),
        ("arguments: {x-max-length: '10,000'}", "invalid-value", "digits alone"),
        ("arguments: {x-max-length: 10.000}", "invalid-value", "without the point"),
        ("arguments: {n: 99999999999999999999}", "invalid-value", "smaller"),
        ("x-message-ttl: 5", "unknown-key", "under arguments"),
        ("bindings: {exchange: amq.topic}", "invalid-value", '"- "'),
        ("bindings: [{routing_key: a}]", "missing-key", "exchange"),
        ("bindings: [{exchnage: amq.topic}]", "unknown-key", '"exchange"'),
        (
            "bindings: [{exchange: amq.topic, routing_key: a~b, arguments: {c: 1}}]",
            "invalid-name",
            "drop the",
        ),
        ("bindings: [{exchange: ''}]", "invalid-name", "by name"),
        ("bindings: [{exchange: amq.topic, routing_key: *.created}]", "yaml-syntax", '"*.created"'),
        ("bindings: [{exchange: amq.topic, routing_key: #}]", "yaml-syntax", '"#"'),
        ("arguments: {a: ${X}}", "yaml-syntax", '"${NAME}"'),
        ("arguments: {a: '${UNSET_HERE}'}", "unset-variable", "--var UNSET_HERE"),
        ("arguments: {a: '${1}'}", "invalid-value", "$${"),
        ("arguments: !!python/object:os.system {}", "yaml-syntax", '"!"'),
        ("arguments: &a {b: *a}", "yaml-syntax", "anchor"),
    ],
)
def test_a_fault_has_its_line_and_a_cure(files, line, rule, cure):
    error = files.error(f"vhosts:\n  v:\n    queues:\n      q:\n        {line}\n")

    assert (error.rule, error.line) == (rule, 5)
    assert cure in error.help


@pytest.mark.parametrize(
    ("text", "cure"),
    [("```yaml\nvhosts: {}\n```\n", "Markdown"), ('rabbitmq:\xa0"4.2"\nvhosts: {}\n', "no-break space")],
)
def test_what_pasting_from_a_page_leaves_behind_is_named(files, text, cure):
    error = files.error(text)

    assert (error.rule, error.line) == ("yaml-syntax", 1)
    assert cure in error.help


@pytest.mark.parametrize("value", [" #", " #.created", "\n              - a\n              - #"])
def test_an_unquoted_hash_is_not_taken_for_the_empty_key(files, value):
    binding = f"     - exchange: amq.topic\n       routing_key:{value}\n"
    error = files.error(f"vhosts:\n v:\n  queues:\n   q:\n    bindings:\n{binding}")

    assert "Quote" in error.help


@pytest.mark.parametrize("password", ["#secret", "&secret"])
def test_a_password_that_yaml_swallows_is_an_error(files, password):
    assert "Quote" in files.error(f"users:\n  u:\n    password: {password}\n").help


def test_a_fault_is_found_in_each_of_many_similar_queues(files):
    queues = [f"   q{n}: {{alerts: {{max_depth: {depth}}}}}\n" for n, depth in enumerate([1, 1, -1, 1, -1])]

    assert [error.line for error in files.errors("vhosts:\n v:\n  queues:\n" + "".join(queues))] == [6, 8]


def test_a_repeated_key_names_both_places(files):
    for second in ("auto_delete", "auto-delete"):
        error = files.error(f"vhosts:\n v:\n  queues:\n   q:\n    auto_delete: true\n    {second}: false\n")

        assert (error.rule, error.line, error.column) == ("duplicate-key", 6, 5)
        assert "0.yml:5:5" in error.message


@pytest.mark.parametrize("name", ['"."', '".."', '""', '"a\\nb"', "é" * 128, "rabbit-setup.move.x"])
def test_names_that_the_api_cannot_serve(files, name):
    assert files.error(f"vhosts: {{v: {{queues: {{{name}: {{}}}}}}}}").rule == "invalid-name"


def test_all_problems_come_in_one_run_with_their_lines(files):
    path = files.write(
        "a.yml", "vhosts:\n v:\n  queues:\n   q:\n    durabel: true\n    arguments: {x-mesage-ttl: 5}\n"
    )

    result = command("lint", path)
    found = command("lint", path, "--format", "json").json()["diagnostics"]

    assert result.code == 1
    assert f"{path}:5:5\n    5 |     durabel: true\n" in result.out
    helps = {entry["line"]: entry["help"] for entry in found if "mean" in entry["help"]}
    assert "durable" in helps[5] and "x-message-ttl" in helps[6]


EXAMPLE = (ROOT / "examples" / "first.yml").read_text().replace("audit", "révision")


@pytest.mark.parametrize(
    "saved",
    [
        EXAMPLE.replace("\n", "\r\n").encode(),
        EXAMPLE.encode("utf-8-sig"),
        EXAMPLE.replace("\n", "\r\n").encode("utf-16"),
        ("---\n" + EXAMPLE.replace("\n", "  \n\n") + "...\n").encode(),
        EXAMPLE.replace(": true", ": Yes")
        .replace("[1s, 2s,", "[1000ms, '2.0 s',")
        .replace("_key", "-key")
        .encode(),
    ],
    ids=["CRLF", "byte-order mark", "PowerShell", "markers and blanks", "other spellings"],
)
def test_an_example_as_people_save_it_gives_the_same_plan(files, broker, vhost, saved):
    def plan(data):
        path = files.write("saved.yml", data)
        overlay = files.write("name.yml", f"vhosts: {{media: {{name: {vhost}}}}}")
        return command("plan", path, "--overlay", overlay, "--url", broker.url, "--format", "json").json()[
            "changes"
        ]

    assert plan(saved) == plan(EXAMPLE.encode()) != []


def test_another_encoding_is_named(files):
    error = files.error(EXAMPLE.encode("cp1252"))

    assert (error.help, error.line) == ("Save the file as UTF-8.", 14)


def aliases(levels):
    return "x-0: &a0 [a]\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, levels))


@pytest.mark.parametrize(
    "text",
    [
        lambda: "# " + "a" * 20_000_000,
        lambda: "x-a: " + "[" * 100_000,
        lambda: "x-a: " + "[" * 64 + "]" * 64,
        lambda: "x-0: &a0 []\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 70)),
        lambda: aliases(12),
        lambda: f"x-a: &a {'a' * 1_000_000}\nx-b: [{'*a, ' * 200}]",
        lambda: "x-a: [" + "1," * 2_000_000 + "]",
        lambda: '{"queues": [' + "[]," * 1_000_000 + "[]]}",
        lambda: "---\n" * 1_000_001,
        lambda: "#\n" * 2_000_001,
    ],
    ids=[
        *("size", "open depth", "depth", "depth through aliases", "aliases", "aliased text"),
        *("values", "values in JSON", "documents", "lines"),
    ],
)
def test_limits(files, text):
    assert files.error(text()).rule == "too-large"


def test_just_within_the_limits(files):
    assert files.objects(aliases(6) + "x-deep: " + "[" * 63 + "]" * 63) == {}


def test_secrets_of_parameters_are_found_by_their_keys_at_any_depth(files):
    text = (
        "global_parameters: {g: {password: 123456, credentials: {pass: hunter2, id: hunter3}, token-ttl: 30}}"
    )

    shown = repr(files.objects(text)["global_parameter/g"])

    assert ("123456" in shown, "hunter" in shown, "'token-ttl': 30" in shown) == (False, False, True)


@pytest.mark.parametrize(
    "text", ["", "\n", "# soon\n", "---\n", "{}", "vhosts: {}\nusers:\n", '{"queues": []}']
)
def test_a_file_that_declares_nothing_is_a_warning_unless_it_is_an_overlay(files, text):
    found = files.topology(text, "vhosts: {v: }", overlay=text)._declared.diagnostics
    assert [(d.rule, d.severity, d.path[-5:]) for d in found] == [("empty-file", "warning", "0.yml")]


@pytest.mark.parametrize("blank", ['""', "0", "false"])
def test_a_blank_limit_of_an_upstream_is_unset_in_a_file_of_the_php_tool(files, blank):
    upstream = f"{{uri: 'amqp://', expires: {blank}, message-ttl: {blank}}}"
    text = f"root: {{vhosts: {{v: {{parameters: {{federation-upstream: {{u: {upstream}}}}}}}}}}}"
    value = files.objects(text)["parameter/federation-upstream~u"]["value"]
    assert (value["max-hops"], value.keys() & {"expires", "message-ttl"}) == (1, set())
