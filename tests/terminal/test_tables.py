import pytest

from rabbit_setup._terminal.tables import text_table


@pytest.mark.parametrize("terminal", [{}, {"COLUMNS": "10", "FORCE_COLOR": "1", "TERM": "dumb"}])
def test_a_table_is_aligned_and_its_text_stays_text(monkeypatch, terminal):
    for name, value in terminal.items():
        monkeypatch.setenv(name, value)
    long = "word " * 60 + "end"
    rows = [("Queue", "Ready", ""), ("[red]a:cat:", "1,000,000", ""), ("注文", "7", long)]

    assert text_table(rows, [1]).splitlines() == [
        "Queue            Ready",
        "[red]a:cat:  1,000,000",
        f"注文                 7  {long}",
    ]
