import pytest

from rabbit_setup import Park, Retry, Stop
from rabbit_setup._library.working.outcomes import DEFAULT_RETRY_ON, FailurePolicy


@pytest.mark.parametrize(
    ("error", "attempt", "outcome"),
    [
        (None, 3, "done"),
        (Retry(), 2, "retried"),
        (Retry(), 3, "parked"),
        (TimeoutError(), 1, "retried"),
        (ConnectionResetError(), 1, "retried"),
        (BrokenPipeError(), 3, "requeued"),
        (Stop(), 1, "requeued"),
        (SystemExit(), 1, "requeued"),
        (Park(), 1, "parked"),
        (KeyError(), 1, "parked"),
        (ExceptionGroup("", [Retry(), TimeoutError()]), 1, "retried"),
        (ExceptionGroup("", [Retry(), KeyError()]), 1, "parked"),
        (ExceptionGroup("", [KeyError(), ExceptionGroup("", [Stop()])]), 1, "requeued"),
    ],
)
def test_outcomes(error, attempt, outcome):
    assert FailurePolicy(DEFAULT_RETRY_ON, (BrokenPipeError,), 3).outcome(error, attempt) == outcome


def test_what_a_handler_asks_for_beats_broad_lists():
    policy = FailurePolicy((Exception,), (Exception,), None)
    assert [policy.outcome(error, 1) for error in (Park(), Retry())] == ["parked", "retried"]
