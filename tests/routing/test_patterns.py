"""Patterns on which a backtracking search would hang."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rabbit_setup._routing.backtracking import careful_search
from rabbit_setup._routing.patterns import matches

ATOMS = st.sampled_from(
    ["a", "b", ".", r"\.", r"\w", "[^a]", "^", "$", r"\b", "(?!(a)b)", "(?<=a)", "(?i:A)"]
)
PATTERNS = st.recursive(
    ATOMS,
    lambda inner: st.one_of(
        st.builds("{}{}".format, inner, inner),
        st.builds("({}|{})".format, inner, inner),
        st.builds("({}){}".format, inner, st.sampled_from(["*", "+", "?", "+?", "{2}", "{1,2}", "{9,}"])),
    ),
    max_leaves=5,
)


@settings(max_examples=300)
@given(PATTERNS, st.text("ab.-", max_size=5))
def test_the_careful_search_agrees_with_re(pattern, name):
    pattern, name = f"({pattern})+".encode(), name.encode()
    assert bool(careful_search(pattern)(name)) == bool(re.search(pattern, name))


@pytest.mark.parametrize("pattern", [r"^(\w+\.?)+$", "^(a|aa)*$", "^" + "a*" * 20 + "$"])
def test_a_near_miss_ends(pattern):
    assert matches(pattern, "a" * 200)
    assert not matches(pattern, "a" * 200 + "-")
