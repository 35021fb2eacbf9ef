import pytest

QUEUES = """
    queues:
      a: {workers: {max: 5, uses: {db: 2}}}
      b: {workers: {max: 3, uses: {db: 1}}}
      c: {workers: {max: 99}}
"""


def findings(offline):
    return {d["rule"]: d for d in offline.cli("lint --format json").json()["diagnostics"]}


@pytest.mark.parametrize(
    ("reserved", "rule", "code"),
    [
        (57, None, 0),
        (58, "budget-nearly-spent", 0),
        (87, "budget-nearly-spent", 0),
        (88, "budget-exceeded", 1),
    ],
)
def test_the_peak_is_weighed_against_the_limit(offline, reserved, rule, code):
    offline.write_text(QUEUES, f"budgets:\n  db: {{limit: 100, reserved: {reserved}}}")
    about_budget = {name: d for name, d in findings(offline).items() if "budget" in name}
    assert (list(about_budget), offline.cli("lint").code) == ([rule] if rule else [], code)
    if rule:
        assert (
            f'{reserved} reserved + 5 x 2 ("a") + 3 x 1 ("b") = {reserved + 13}'
            in about_budget[rule]["message"]
        )
        assert about_budget[rule]["line"] == 2


@pytest.mark.parametrize(
    ("queue", "rule", "cure"),
    [
        ("workers: {max: 1, uses: {postgre: 1}}", "unknown-budget", 'Did you mean "postgres"?'),
        ("workers: {min: 2, max: 1}", "invalid-workers", "Lower min"),
        ("type: stream, workers: {max: 2}", "invalid-workers", "set min to max"),
        ("alerts: {max_errors: 1}", "alert-without-error-queue", "error_queue: true"),
    ],
)
def test_settings_that_cannot_work(offline, queue, rule, cure):
    offline.write_text(f"queues: {{q: {{{queue}}}}}", "budgets: {postgres: {limit: 9}}")
    assert cure in findings(offline)[rule]["help"]


@pytest.mark.parametrize(
    "text",
    ["workers: {min: 1}", "workers: {max: many}", "workers: {max: 1, mix: 1, uses: {db: ~}}", "alerts: ~"],
)
def test_faulty_or_empty_settings_do_not_trip_the_rules(offline, text):
    offline.write_text(f"queues: {{q: {{{text}}}}}", "budgets: {db: {limit: 0}, other: ~}")
    assert findings(offline).keys() <= {"missing-key", "invalid-value", "unknown-key"}
    assert offline.cli("lint").code == 1
