from rabbit_setup._management.counts import combined


def test_a_queue_is_stopped_by_its_state_and_not_for_lack_of_statistics():
    rows = [{"state": "minority", "messages": 0}, {"state": "running"}, {}]

    assert [combined(row, None, {}, "display").is_stopped for row in rows] == [True, False, False]
