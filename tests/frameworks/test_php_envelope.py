"""The reader of PHP's form, on what the real Messenger does not readily send."""

import base64
import tracemalloc

import pytest

from rabbit_setup._amqp.messages import Delivery, Properties
from rabbit_setup._frameworks import messenger
from rabbit_setup._frameworks.php_envelope import MAX_BYTES, UnreadableError, read_envelope

PARKED = "Symfony\\Component\\Messenger\\Stamp\\SentToFailureTransportStamp"


def envelope(stamp=b"N;"):
    name = "Symfony\\Component\\Messenger\\Envelope"
    stamps, message, key = (f's:{len(s)}:"{s}";' for s in (f"\0{name}\0stamps", f"\0{name}\0message", PARKED))
    data = f'O:36:"{name}":2:{{{stamps}a:1:{{{key}a:1:{{i:0;'.encode() + stamp
    data += f'}}}}{message}O:7:"App\\Job":0:{{}}}}'.encode()
    return data.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\0", b"\\0")


@pytest.mark.parametrize("pack", [bytes, base64.b64encode])
@pytest.mark.parametrize("stamp", [b's:3:"\xff";";', b"r:2;", b'C:1:"X":3:{}}}}', b'E:3:"A:b";', b"d:-INF;"])
def test_hiding_a_stamp_changes_only_its_key(pack, stamp):
    read = read_envelope(pack(envelope(stamp)))
    assert (read.message_class, list(read.stamps)) == ("App\\Job", [PARKED])
    assert read.body_without((PARKED,)) == pack(envelope(stamp).replace(b"TransportStamp", b"TransportStam_"))


def test_a_body_full_of_slashes_takes_memory_in_step_with_its_size():
    text = b'"\\0\0\\' * 20_000
    body = envelope(b's:%d:"%s";' % (len(text), text))
    tracemalloc.start()
    try:
        read = read_envelope(body)
        assert (read.stamps[PARKED], read.body_without(())) == ([text.decode()], body)
        assert tracemalloc.get_traced_memory()[1] < 10 * len(body)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("stamp", "times", "reason"),
    [(b"a:1:{i:0;", 5000, "nested"), (b"a:999999999:{", 1, "damaged"), (b" ", MAX_BYTES, "larger")],
)
def test_what_passes_a_limit_is_refused(stamp, times, reason):
    with pytest.raises(UnreadableError, match=reason):
        read_envelope(envelope(stamp * times))


@pytest.mark.parametrize(
    ("body", "headers", "obstacle"),
    [(envelope(), {"Body-Sign": "0a"}, "signature"), (envelope()[:150], {}, "cannot be read")],
)
def test_a_message_whose_stamps_cannot_be_reset_is_not_for_replay(body, headers, obstacle):
    message = Delivery("failed", "messages", Properties(headers=Properties().headers.adding(headers)), body)
    assert obstacle in messenger.FRAMEWORK.failures.read(message, "failed").obstacle
