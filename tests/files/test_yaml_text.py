import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rabbit_setup._files.topology import load_sources
from rabbit_setup._files.yaml_text import one_line, yaml_text
from rabbit_setup._model.resource import canonical
from rabbit_setup._model.topology import Source

LOOKALIKES = [
    *("y", "N", "yes", "No", "on", "OFF", "true", "Null", "~", "=", "<<", "12:30", "2024-01-31"),
    *("010", "0o17", "0x1F", "0b1", "1_000", "_1", "1e3", "1.10", ".5", "+1", ".inf", ".NaN"),
]
TEXTS = st.sampled_from(LOOKALIKES) | st.text(
    "ab1 \t\n#*&!:,-?{}[]'\"\\$%@`|>é\x00\x7f\x85\u2028\ufeff🐇", max_size=8
)
SCALARS = (
    TEXTS
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=4)
)


@settings(max_examples=150)
@given(st.dictionaries(TEXTS, VALUES, max_size=4))
@example(
    {"${a}": "$${b} ${", "k" * 2_000: [[{"a": ["x" * 200]}], {"j" * 2_000: 1e300}], "f": [1.0, 1e-7, -0.0]}
)
def test_our_reader_and_another_get_back_what_was_written(arguments):
    text = yaml_text({"vhosts": {"v": {"exchanges": {"x": {"arguments": arguments}}}}})

    declared = load_sources({"f": Source(text.encode())})
    assert declared.diagnostics == ()
    assert canonical(next(declared.of_kind("exchange"))["arguments"]) == canonical(arguments)
    theirs = yaml.safe_load(text.replace("$${", "${"))["vhosts"]["v"]["exchanges"]["x"]["arguments"]
    assert canonical(theirs) == canonical(arguments)


@pytest.mark.parametrize("text", LOOKALIKES)
def test_text_that_some_yaml_reads_as_another_type_is_quoted(text):
    assert one_line(text) == f'"{text}"'


def test_ordinary_text_is_not():
    words = ["orders.eu-1", "picture.*", "a.#", "/", "Café orders", "90s", "10MiB"]
    assert one_line(words) == f"[{', '.join(words)}]"
