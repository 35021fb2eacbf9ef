"""A file that was never meant to be read as plain YAML is named for what it is."""

import pytest

from tests.support.project import command


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("vhosts:\n{% for t in tenants %}\n  {{ t }}: {}\n{% endfor %}\n", 2),
        ("{%- set a = 1 %}\nvhosts: {}\n", 1),
        ("{# The shop #}\nvhosts: {}\n", 1),
        ("{{- if .Values.enabled }}\nvhosts: {}\n{{- end }}\n", 1),
        ("{{ if .Values.enabled }}\n\n\nvhosts: {}\n{{ end }}\n", 1),
        ("{{/*\nThe shop\n*/}}\nvhosts: {}\n", 1),
        ("vhosts:\n  {{- toYaml .Values.vhosts | nindent 2 }}\n", 2),
        ("vhosts:\n  {{ vhost }}:\n    queues: {}\n", 2),
        ("vhosts:\n  v:\n    queues:\n      {{ prefix }}.orders: {}\n", 4),
        ("vhosts:\n  v: {description: 'a # b', name: shop-{{ stage }}}\n", 2),
        ("users:\n  u:\n    password: {{ password | default('hunter2') }}\n", 3),
    ],
)
@pytest.mark.parametrize(("name", "encoding"), [("lint", "utf-8-sig"), ("convert", "utf-16")])
def test_a_template(files, name, text, line, encoding):
    result = command(name, files.write("t.yml", text.replace("\n", "\r\n").encode(encoding)))

    assert result.code == 1
    assert "a Jinja or Helm template" in result.text
    assert f"t.yml:{line}:" in result.text
    assert "hunter2" not in result.text


@pytest.mark.parametrize(
    "text",
    [
        "vhosts: {v: {description: '{{ a }}'} w: {}}",
        'vhosts: {v: {description: "{% a %}"} w: {}}',
        "vhosts: [  # was {{ vhosts }}",
        "vhosts: {{v: {queues: {q: {}}}",
    ],
)
def test_braces_in_a_text_or_a_comment_or_a_slip_make_no_template(files, text):
    error = files.error(text)

    assert error.rule == "yaml-syntax"
    assert "template" not in f"{error.message} {error.help}"


@pytest.mark.parametrize(
    ("flags", "name", "text"),
    [
        ([], "a.json", '{"vhosts": {} "users": {}}'),
        ([], "a.JSON", '// The shop\n{\n"vhosts": {}}'),
        ([], "a.json", '[{"name": "q"'),
        ([], "definitions", '{\n  "vhosts": ['),
        (["--var-file"], "a.json", '{"a": "1" "b": "2"}'),
        (["--scope"], "a.json", '{"vhosts": {'),
    ],
)
def test_invalid_json(files, flags, name, text):
    result = command("lint", files.write("good.yml", "vhosts: {v: {}}"), *flags, files.write(name, text))

    assert result.code == 1
    assert "This is not valid JSON" in result.text
    assert "YAML" not in result.text


def test_a_kubernetes_manifest(files):
    first, *_ = files.errors("apiVersion: rabbitmq.com/v1beta1\nkind: Queue\n")

    assert "Kubernetes manifest" in first.help
    assert "rabbit-setup convert" in first.help


def test_a_cause_is_found_above_comments_and_blank_lines(files):
    error = files.error('rabbitmq:\xa0"4.2"  # the version\n\n# The shop\nvhosts: {}\n')

    assert (error.line, "no-break space" in error.help) == (1, True)
