import re
from pathlib import Path

import pytest

import rabbit_setup
from rabbit_setup._files.topology import load_sources
from rabbit_setup._lint import check
from rabbit_setup._model.topology import Source
from rabbit_setup._terminal.diagnostics import diagnostics_text

TENANTS = """
vhosts:
  ${each}:
    for_each: {acme: {size: 5}, globex: }
    queues:
      q${each}: {for_each: [1, 2], arguments: {x-max-length: "${size:-9}"}}
"""
ALL = {"acme/q1": 5, "acme/q2": 5, "globex/q1": 9, "globex/q2": 9}


def load(*files, overlays=(), var_files=(), variables=None):
    def named(prefix, texts):
        return {f"{prefix}{n}.yml": Source(text.encode()) for n, text in enumerate(texts)}

    return load_sources(named("f", files), named("o", overlays), variables, var_files=named("v", var_files))


def lengths(declared):
    assert declared.diagnostics == ()
    return {
        f"{q.key.vhost}/{q.key.name}": q["arguments"].get("x-max-length") for q in declared.of_kind("queue")
    }


def password(declared, user="u"):
    return next(r["password"] for r in declared.of_kind("user") if r.key.name == user)


def test_the_documented_example_equals_its_copies_written_out(monkeypatch):
    page = (Path(__file__).parents[2] / "docs/guides/tenants.md").read_text()
    example = re.search(r"# Tenants.*?```yaml\n(.*?)```", page, re.DOTALL)[1]
    monkeypatch.setenv("each", "other")
    given = {"PASSWORD_acme": "acme!", "PASSWORD_globex": "globex!"}
    written = [
        f"users: {{{t}-app: {{password: {t}!}}}}\nvhosts: {{{t}: {{exchanges: {{orders: {{type: direct}}}},"
        f" permissions: {{{t}-app: {{publish: [orders]}}}}, queues: {{orders.{n}: {{"
        f"bindings: [{{exchange: orders, routing_key: {t}.{n}}}], arguments: {{x-max-length: {size}}}}}}}}}}}"
        for t, size in (("acme", 50000), ("globex", 1000))
        for n in (1, 2, 3)
    ]
    declared = load(example, variables=given)
    assert declared.diagnostics == ()
    assert declared.resources == load(*written).resources
    assert password(declared, "acme-app").reference == "${PASSWORD_acme}"


@pytest.mark.parametrize(
    ("vhosts", "expected"),
    [
        ("'${each}': {for_each: [acme, new]}", {"acme/q1": 5, "acme/q2": 5, "new/q1": 9, "new/q2": 9}),
        ("'${each}': {for-each: {acme: ~, globex: {size: 1}}}", {"globex/q1": 1, "globex/q2": 1}),
        ("'${each}': {for_each: []}", {}),
        ("'${each}': ~", {}),
        ("globex: ~", {"acme/q1": 5, "acme/q2": 5}),
        ("acme: {queues: {q1: {arguments: {x-max-length: 2}}}}", ALL | {"acme/q1": 2}),
        ("acme: {queues: {'q${each}': {for_each: [1, 2, 3]}}}", ALL | {"acme/q3": 5}),
        (
            "acme: {queues: {q2: ~}}, '${each}': {queues: {'q${each}': {arguments: {x-max-length: 7}}}}",
            {"acme/q1": 7, "globex/q1": 7, "globex/q2": 7},
        ),
    ],
)
def test_an_overlay_changes_the_list_or_one_copy(vhosts, expected):
    assert lengths(load(TENANTS, overlays=[f"vhosts: {{{vhosts}}}"])) == expected


def test_an_overlay_cannot_remove_a_copy_that_it_meant_to_add():
    (found,) = load(TENANTS, overlays=["vhosts: {'${each}': {for_each: {new: }}}"]).diagnostics
    assert (found.path, found.help) == ("o0.yml", "To add one, give it {}.")


def test_files_add_to_every_copy_or_to_some():
    every = "vhosts: {'${each}': {queue_defaults: {arguments: {x-max-length: '${size:-3}'}}, queues: {a: },"
    every += "}, globex: {queues: {b: }}}"
    some = "vhosts: {'${each}': {for_each: [acme], queues: {'${each}.c': }}}"
    added = {"acme/a": 5, "globex/a": 3, "globex/b": 3, "acme/acme.c": None}
    assert lengths(load(every, TENANTS, some)) == ALL | added
    unclear = load(TENANTS, some, overlays=["vhosts: {'${each}': {for_each: [new]}}"])
    assert [d.rule for d in unclear.diagnostics] == ["conflicting-declaration"]


def test_names_stay_as_typed_and_escapes_hold():
    text = "vhosts:\n v:\n  queues:\n   ${each}:\n    for_each: [010, 'null', '$${each}']"
    assert list(lengths(load(text))) == ["v/010", "v/null", "v/${each}"]


@pytest.mark.parametrize(
    ("users", "said"),
    [
        ("u: {for_each: [a, b]}", "Put ${each} in its key"),
        ("'${each}': {for_each: [a, a]}", "already given"),
        ("'${each}': {for_each: '${list}'}", "must be a list or a map"),
        *(
            (f"'${{each}}': {{for_each: {written}}}", "has no ranges")
            for written in ("[1..4]", "1..4", "{1..4}", "[a..d]", "[1, ..., 4]", "[s-1 .. s-4]", "[range(4)]")
        ),
        ("'${each}': {for_each: [{a: 1}]}", "make for_each a map"),
        ("'${each}': {for_each: {a: 1}}", "A copy must be a map"),
        ("'${each}': {}", "or exchange that has for_each"),
        ("'${each}': {for_each: [a], tags: x}, a: {tags: y}", '(copy "a")'),
    ],
)
def test_a_slip_is_told_once(users, said):
    (found,) = load(f"users: {{{users}}}").diagnostics
    assert said in str(found)


def test_findings_name_the_line_and_the_copy_and_one_comment_silences_all():
    found = load(TENANTS.replace("size: 5", "size: lots")).diagnostics
    assert [(d.line, d.message.rpartition("copy ")[2]) for d in found] == [
        (6, '"acme" / "1".'),
        (6, '"acme" / "2".'),
    ]
    text = "vhosts:\n ${each}:\n  for_each: [a, b]\n  exchanges:\n   e: {type: topic}"
    first, second = check(load(text))
    assert (first.line, second.line) == (5, 5)
    assert second.message.endswith('This is in the copy "b".')
    assert check(load(f"{text}  # rabbit-setup: ignore {first.rule}")) == []


@pytest.mark.parametrize(
    "body",
    [
        f"for_each: &n {list(range(2000))}, queues: {{'q${{each}}': {{for_each: *n}}}}",
        f"for_each: {list(range(2000))}, description: {'x' * 20_000}",
        f"for_each: {{a: {{b: {'x' * 20_000}}}}}, description: '{'${b}' * 2000}'",
    ],
    ids=["values", "text", "variables"],
)
def test_copies_count_against_the_limits(body):
    assert [d.rule for d in load(f"vhosts: {{'${{each}}': {{{body}}}}}").diagnostics] == ["too-large"]


def test_the_order_of_variables(monkeypatch):
    text = "variables: {a: 1, b: 1, c: 1, d: 1}\nvhosts: {v: {queues: {'${a}${b}${c}${d}': }}}"
    for name in "bcd":
        monkeypatch.setenv(name, "2")
    declared = load(text, var_files=["c: 0\nd: 3", "variables: {c: '${a}3'}"], variables={"d": "4"})
    assert list(lengths(declared)) == ["v/12134"]


def test_a_secret_of_a_variable_file_is_kept_by_name(monkeypatch):
    monkeypatch.setenv("PROD", "hunter2")
    text = "users: {u: {password: '${pw}'}}"
    for content, reference in (("pw: hunter2", "${pw}"), ("pw: ${PROD}", "${PROD}"), ("pw: x${PROD}", None)):
        secret = password(load(text, var_files=[content]))
        assert secret.value.endswith("hunter2")
        assert secret.reference == reference


@pytest.mark.parametrize(
    "content", ["pw=hunter2", "pw: [hunter2]", "pw: 'hunter2", "pw: #hunter2", "{pw:hunter2}", "pw: *hunter2"]
)
def test_a_fault_in_a_variable_file_shows_none_of_it(content):
    declared = load("users: {u: }", var_files=[content])
    shown = diagnostics_text(declared.diagnostics, declared.sources)
    assert "v0.yml:1" in shown
    assert "hunter2" not in shown


def test_a_variable_file_in_the_folder_is_no_topology(tmp_path):
    (tmp_path / "a.yml").write_text("vhosts: {'${name}': }")
    (tmp_path / "prod.yml").write_text("name: shop")
    topology = rabbit_setup.load(tmp_path, var_files=tmp_path / "prod.yml")
    assert topology == rabbit_setup.load(tmp_path / "a.yml", variables={"name": "shop"})


def test_a_name_with_dots_is_no_range():
    assert not load("users: {'${each}': {for_each: ['1..4', 1.4, eu..west, 2024-01]}}").diagnostics
