"""Any run can be killed and run again, with any files. `benchmarks/walk.py` takes many more seeds."""

import pytest

from tests.support.walk import walk


@pytest.mark.long
@pytest.mark.parametrize(
    ("version", "seed"), [pytest.param("4.2", 1, marks=pytest.mark.soak), ("4.2", 2), ("3.13", 3)]
)
def test_killed_at_each_write_and_followed_by_other_files(start_broker, tmp_path, unique, version, seed):
    tally = walk(start_broker("shared", version), tmp_path, unique, seed)

    assert tally["kills"] >= 5
