import json

import pytest

from tests.support.project import Project


class Move:
    """Two projects, and `migrate` from one to the other."""

    def __init__(self, old, new):
        self.old, self.new = old, new

    def declare(self, old, new=None, **sections):
        for project, queues in ((self.old, old), (self.new, new or old)):
            project.write(queues=queues, **sections)
            assert (result := project.run("apply", "--yes")).code == 0, result.text

    def run(self, *flags):
        return self.new.run("migrate", "--from", self.old.url, "--from-vhost", self.old.vhost, *flags)

    def counts(self, *flags, code=0):
        """(moved, remaining) of the queues that have either."""
        result = self.run("--yes", "--format", "json", *flags)
        assert result.code == code, result.text
        self.rows = {row["queue"]: row for row in json.loads(result.out)["queues"]}
        found = {name: (row["moved"], row["remaining"]) for name, row in self.rows.items()}
        return {name: pair for name, pair in found.items() if pair != (0, 0)}


@pytest.fixture
def between(tmp_path):
    def between(old_broker, old_vhost, new_broker, new_vhost):
        (tmp_path / "old").mkdir()
        return Move(
            Project(tmp_path / "old", old_broker, old_vhost), Project(tmp_path, new_broker, new_vhost)
        )

    return between


@pytest.fixture
def move(between, broker, vhost):
    """From one vhost of the shared broker to another."""
    return between(broker, f"{vhost}-old", broker, vhost)


@pytest.fixture
def old_broker(start_broker):
    return start_broker("shared", "3.13")


@pytest.fixture
def own_old_broker(start_broker, worker_id):
    """The 3.13 of `each_own_broker`."""
    return start_broker(f"own-{'main' if worker_id == 'master' else worker_id}", "3.13")
