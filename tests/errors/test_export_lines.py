"""Reading exports and other frameworks' headers, with no broker."""

import base64
import json
from datetime import UTC, datetime

import pytest

from rabbit_setup._amqp.headers import Headers
from rabbit_setup._amqp.messages import Delivery, Properties, encode_properties
from rabbit_setup._errors.export_lines import read_lines
from rabbit_setup._errors.export_record import as_json
from rabbit_setup._errors.parked import read_failure
from rabbit_setup._model.errors import RabbitSetupError
from tests.support.commands import ROOT

LINE = (ROOT / "tests/errors/export-1.jsonl").read_text().strip()
RECORD = json.loads(LINE)


def changed(**changes):
    return json.dumps(RECORD | changes)


def read(folder, text, encoding="utf-8"):
    (folder / "e.jsonl").write_bytes(text.encode(encoding))
    return list(read_lines(folder / "e.jsonl"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(tmp_path, encoding):
    raw = json.dumps(RECORD | {"body": "é\u2028"}, ensure_ascii=False, sort_keys=True)
    first, second = read(tmp_path, f"{LINE}\r\n\r\n  {raw} ", encoding)
    assert (first.number, first.delivery.body, second.number) == (1, "é".encode(), 3)
    assert (second.delivery.body.decode(), second.edited_headers, second.edited_properties) == (
        "é\u2028",
        [],
        [],
    )
    assert encode_properties(second.delivery.properties) == base64.b64decode(RECORD["wire_properties"])


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        (LINE[:-1], "not JSON"),
        (json.dumps(RECORD, indent=2), "on one line"),
        ('{"a":' + "[" * 100_000, "too deeply"),
        (f"[{LINE}]", "an array"),
        ("{}", "no message"),
        (LINE[:-1] + ', "body": "x"}', "twice"),
        (changed(format=2), "format"),
        (changed(header={}), 'Did you mean "headers"'),
        (changed(body={"id": 1}), "as a string"),
        (changed(body="\ud800"), "half of a character"),
        (changed(body_encoding="base64"), "not base64"),
        (changed(routing_key="k" * 256), "255 bytes"),
        (changed(wire_properties=RECORD["wire_properties"][:40]), "damaged"),
        (changed(properties={"content-type": "a"}), 'Did you mean "content_type"'),
        (changed(properties={"priority": "5"}), "whole number"),
        (changed(properties={"message_id": 5}), "string"),
        (changed(properties={"message_id": "\ud800"}), "half of a character"),
        (changed(headers={"n": 2**70}), "cannot carry"),
        (changed(headers={"n" * 256: 1}), "255"),
        (changed(headers={"n": float("nan")}), "finite"),
        (changed(headers={"rabbit-setup-failed-at": "noon"}), "ISO 8601"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_is_named(tmp_path, line, fault):
    with pytest.raises(RabbitSetupError, match=rf"e\.jsonl:2: .*{fault}"):
        read(tmp_path, f"{LINE}\n{line}\n")


def test_a_time_that_is_spelt_anew_is_no_edit_and_an_empty_file_is_no_success(tmp_path):
    (line,) = read(tmp_path, LINE.replace("T00:00:00+00:00", "T01:00:00+01:00"))
    assert line.edited_headers == []
    with pytest.raises(RabbitSetupError, match="is empty"):
        read(tmp_path, "\n")


def test_an_edit_changes_only_what_was_edited(tmp_path):
    time = datetime(2026, 1, 2, tzinfo=UTC)
    exact = Headers({"narrow": b"f\x3f\x80\0\0"}).adding(
        {"flag": 1, "gone": 1, "table": {"at": time, "n": 1}}
    )
    wire = base64.b64encode(encode_properties(Properties(headers=exact))).decode()
    written = {"narrow": 1, "flag": True, "table": as_json({"at": time, "n": 2}), "new": {"base64": "AA=="}}
    (line,) = read(tmp_path, changed(wire_properties=wire, headers=written, properties={}))
    headers = line.delivery.headers
    assert dict(headers) == {"narrow": 1.0, "flag": True, "table": {"at": time, "n": 2}, "new": b"\0"}
    assert ("narrow", b"f\x3f\x80\0\0") in headers.encoded_fields()
    assert headers["flag"] is True


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"MT-Fault-ExceptionType": "A.B"}, ("A.B", None, "orders")),
        ({"MT-Reason": "dead-letter", "MT-Fault-InputAddress": "queue:a%20b"}, ("dead-letter", None, "a b")),
        (
            {"rbs2-error-details": "System.AggregateException: 5 unhandled (no) ---> Shop.Bad: no\n at X"},
            ("Shop.Bad", "no", None),
        ),
        (
            {"rbs2-error-details": "5 unhandled exceptions: 1/2/2026 3:04:05 PM: A.B: x: y"},
            ("A.B", "x: y", None),
        ),
        (
            {"x-exception-stacktrace": "java.lang.NullPointerException\n\tat a.B"},
            ("java.lang.NullPointerException", None, None),
        ),
        (
            {"NServiceBus.FailedQ": 5, "NServiceBus.TimeOfFailure": "0001-01-01T00:00+10:00"},
            (None, None, None),
        ),
    ],
)
def test_other_forms_of_a_frameworks_headers(headers, expected):
    failure = read_failure(Delivery("", "", Properties(headers=Headers.of(headers)), b""), "orders_error")
    assert (failure.exception, failure.text, failure.queue) == expected
