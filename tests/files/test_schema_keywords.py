"""The loader validates a part of the schema, for speed. No keyword may fall between the parts."""

import pytest

from rabbit_setup._files.problems import Problems
from rabbit_setup._files.schema_check import topology_shape, validate
from rabbit_setup._model.located import LocatedMap, Span


def validate_nothing(shape):
    document = LocatedMap(Span("a.yml", 1, 1))
    validate(document, shape, Problems())
    return document


def test_the_schema_has_no_keyword_that_nothing_enforces():
    assert validate_nothing(topology_shape()) == {}


@pytest.mark.parametrize(
    "shape", [{"pattern": "^a"}, {"maxLength": 3}, {"anyOf": [{}]}, {"patternProperties": {"^a": False}}]
)
@pytest.mark.parametrize("holder", ["items", "additionalProperties"])
def test_such_a_keyword_is_refused_at_any_depth(shape, holder):
    with pytest.raises(NotImplementedError, match=next(iter(shape))):
        validate_nothing({"properties": {"outer": {holder: shape}}})
