"""A few of the scenarios that benchmarks/scenarios.py runs by the hundred."""

import pytest

from tests.support.scenarios import Scenario, Trial


@pytest.mark.long
@pytest.mark.parametrize(
    "scenario",
    [
        Scenario(drops_by="length", consumers="slow", through="name", fault="kill", fault_at=20),
        Scenario(
            "both", has_ladder=True, drops_by="ttl", drops_when="both", fault="refused write", fault_at=6
        ),
        Scenario("migrate", drops_by="bytes", through="dead-lettering"),
    ],
    ids=lambda scenario: scenario.change,
)
def test_every_confirmed_message_is_handled_or_waits(broker, vhost, tmp_path, scenario):
    outcome = Trial(scenario, broker, vhost, tmp_path).run()

    assert outcome.is_sound, outcome
    assert outcome.sent > 40


def test_a_loss_is_counted(broker, vhost, tmp_path):
    class Purging(Trial):
        def _run(self, fault="none"):
            self.old.broker.delete("queues", self.old.vhost, "q0", "contents")
            self.outcome.codes.append(0)
            return 0

    outcome = Purging(Scenario(consumers="none", publishers="none"), broker, vhost, tmp_path).run()

    assert (outcome.sent, outcome.lost, outcome.is_sound) == (300, 300, False)
