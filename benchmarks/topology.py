"""Time lint, plan, apply, status and export as whole processes, against the broker's own import.

    python benchmarks/topology.py [PART ...] [--retry-queues N]

The plain estate is N classic queues, N/10 topic exchanges and two bindings a queue. In the retry estate,
each queue is a quorum queue with three retry steps. Medians count.
"""

import argparse
import asyncio
import json
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from http.client import RemoteDisconnected
from statistics import median

from common import COMMAND, call, measure, throwaway

DELAY = 0.05
STATISTICS_SECONDS = 11
PLAIN, WITH_RETRY = "plain queues", "queues with three retry steps"


def estate(vhost, queues):
    """As the vhost's entry in a file, and as definitions."""
    exchanges = [f"events.{n}" for n in range(max(1, queues // 10))]
    bindings = [
        (f"queue.{n}", exchanges[(n + i) % len(exchanges)], f"key.{n}.{i}")
        for n in range(queues)
        for i in (0, 1)
    ]
    lines = [
        f"  {vhost}:",
        "    exchanges:",
        *(f"      {name}: {{type: topic}}" for name in exchanges),
        "    queues:",
    ]
    for index, (queue, exchange, key) in enumerate(bindings):
        lines += [] if index % 2 else [f"      {queue}:", "        type: classic", "        bindings:"]
        lines.append(f"          - {{exchange: {exchange}, routing_key: {key}}}")
    common = {"vhost": vhost, "durable": True, "auto_delete": False}
    definitions = {
        "exchanges": [{"name": name, "type": "topic", "arguments": {}, **common} for name in exchanges],
        "queues": [
            {"name": f"queue.{n}", "arguments": {"x-queue-type": "classic"}, **common} for n in range(queues)
        ],
        "bindings": [
            {
                "vhost": vhost,
                "source": x,
                "destination": q,
                "destination_type": "queue",
                "routing_key": k,
                "arguments": {},
            }
            for q, x, k in bindings
        ],
    }
    return "\n".join(lines) + "\n", definitions


def write(folder, *entries):
    path = folder / f"estate-{len(list(folder.iterdir()))}.yml"
    path.write_text("vhosts:\n" + "".join(entries))
    return path


def plain_estate(folder, vhost, queues):
    """Its file, and its definitions."""
    entry, definitions = estate(vhost, queues)
    return write(folder, entry), definitions


def retry_estate(folder, vhost, queues):
    """Its file, and the definitions of all that it generates."""
    path = write(folder, estate(vhost, queues)[0].replace("type: classic", "retry: [1s, 5s, 30s]"))
    converted = path.with_suffix(".json")
    measure(COMMAND, "convert", path, "--to", "definitions", "-o", converted)
    definitions = json.loads(converted.read_text())
    return path, {section: definitions[section] for section in ("exchanges", "queues", "bindings")}


def import_into_new(node, vhost, definitions):
    """In pieces, since the broker limits the size of a request."""
    call(node, "PUT", f"vhosts/{vhost}", {})
    for section, rows in definitions.items():
        for start in range(0, len(rows), 2000):
            call(node, "POST", "definitions", {section: rows[start : start + 2000]})


def in_turns(rounds, *contenders):
    return [
        median(column) for column in zip(*([run() for run in contenders] for _ in range(rounds)), strict=True)
    ]


def row(work, ours, against, theirs):
    print(f"| {work} | {ours:.2f} s | {against} | {theirs:.2f} s | {ours / theirs:.2f} |", flush=True)


def time_plan(node, path):
    return measure(COMMAND, "plan", path, "--url", node.url, "--detailed-exitcode").seconds


def time_status(node, path):
    amqp_url = f"amqp://127.0.0.1:{node.amqp_port}"
    return measure(COMMAND, "status", path, "--url", node.url, "--amqp-url", amqp_url).seconds


@contextmanager
def imported(node, vhost, definitions):
    import_into_new(node, vhost, definitions)
    time.sleep(STATISTICS_SECONDS)  # until then, the lists of queues are shorter than on a live broker
    yield
    with suppress(RemoteDisconnected):  # after a minute the broker hangs up, and goes on deleting
        call(node, "DELETE", f"vhosts/{vhost}")


def lint(folder, _):
    queue = "      q%d: {bindings: [{exchange: x, routing_key: k%d}], retry: [1s, 5s, 30s]}\n"
    head = "  v:\n    unroutable: true\n    exchanges: {x: {type: topic}}\n    queues:\n"
    path = write(folder, head, *(queue % (n, n) for n in range(90)))
    ours, imports = in_turns(
        11,
        lambda: measure(COMMAND, "lint", path).seconds,
        lambda: measure(sys.executable, "-c", "import typer, yaml, jsonschema").seconds,
    )
    row("`lint`, 90 queues with three retry steps", ours, "importing typer, yaml and jsonschema", imports)


def plan(make, queues, label, folder, node):
    path, definitions = make(folder, "plan", queues)
    with imported(node, "plan", definitions):
        ours, theirs = in_turns(
            7, lambda: time_plan(node, path), lambda: call(node, "POST", "definitions", definitions)
        )
    row(f"`plan`, nothing to change, {queues:,} {label}", ours, "the broker's no-op import", theirs)


def apply(make, queues, label, folder, node):
    path, definitions = make(folder, "apply", queues)

    def on_empty_vhost(run):
        call(node, "PUT", "vhosts/apply", {})
        seconds = run()
        call(node, "DELETE", "vhosts/apply")
        return seconds

    ours, theirs = in_turns(
        3,
        lambda: on_empty_vhost(lambda: measure(COMMAND, "apply", path, "--url", node.url, "--yes").seconds),
        lambda: on_empty_vhost(lambda: call(node, "POST", "definitions", definitions)),
    )
    row(f"`apply` to an empty vhost, read back, {queues:,} {label}", ours, "the broker's import", theirs)


def status_and_plan(queues, folder, node):
    path, definitions = retry_estate(folder, "status", queues)
    with imported(node, "status", definitions):
        return in_turns(7, lambda: time_status(node, path), lambda: time_plan(node, path))


def retry_status(queues, folder, node):
    ours, of_plan = status_and_plan(queues, folder, node)
    row(f"`status`, {queues:,} {WITH_RETRY}", ours, "our own `plan`", of_plan)


def retry_growth(queues, folder, node):
    few, many = (status_and_plan(count, folder, node) for count in (queues // 10, queues))
    for name, small, large in zip(("status", "plan"), few, many, strict=True):
        row(f"`{name}`, {queues:,} {WITH_RETRY}", large, f"{queues // 10:,} of them", small)


def scale(folder, node):
    costs = {}
    for queues in (1000, 10_000):
        path, definitions = plain_estate(folder, "scale", queues)
        import_into_new(node, "scale", definitions)
        commands = {
            "lint": [path],
            "plan": [path, "--url", node.url, "--detailed-exitcode"],
            "export": ["--url", node.url],
        }
        for name, arguments in commands.items():
            costs[name, queues] = sorted(measure(COMMAND, name, *arguments) for _ in range(3))[1]
    for name in commands:
        large, small = costs[name, 10_000], costs[name, 1000]
        row(f"`{name}`, N = 10,000 ({large.megabytes:.0f} MB)", large.seconds, "N = 1,000", small.seconds)


def start_slow_link(port):
    """A relay that holds back what the client sends, which adds DELAY to each request. Returns its port."""

    async def pipe(reader, writer, delay):
        while data := await reader.read(65536):
            await asyncio.sleep(delay)
            writer.write(data)
        writer.close()

    async def relay(reader, writer):
        upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(
            pipe(reader, upstream_writer, DELAY), pipe(upstream_reader, writer, 0), return_exceptions=True
        )

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(relay, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return server.sockets[0].getsockname()[1]


def latency(folder, node):
    estates = {f"tenant{n}": estate(f"tenant{n}", 10) for n in range(100)}
    call(node, "PUT", "users/team", {"password": "team", "tags": "management"})
    for vhost, (_, definitions) in estates.items():
        import_into_new(node, vhost, definitions)
        call(node, "PUT", f"permissions/{vhost}/team", dict.fromkeys(("configure", "write", "read"), ".*"))
    path, port = write(folder, *(entry for entry, _ in estates.values())), start_slow_link(node.http_port)
    for login, who in (("guest", "an administrator"), ("team", "a team's login")):
        url = f"http://{login}:{login}@127.0.0.1:{port}"
        ours = median(
            measure(COMMAND, "plan", path, "--url", url, "--detailed-exitcode").seconds for _ in range(3)
        )
        row(f"`plan` over 100 vhosts as {who}", ours, "one round trip", DELAY)
    for vhost in estates:
        call(node, "DELETE", f"vhosts/{vhost}")


def parts(retry_queues):
    """`scale` is last, since it leaves its queues on the broker."""
    return {
        "lint": lint,
        "plan": partial(plan, plain_estate, 1000, PLAIN),
        "apply": partial(apply, plain_estate, 1000, PLAIN),
        "retry-plan": partial(plan, retry_estate, retry_queues, WITH_RETRY),
        "retry-apply": partial(apply, retry_estate, retry_queues, WITH_RETRY),
        "retry-status": partial(retry_status, retry_queues),
        "retry-growth": partial(retry_growth, retry_queues),
        "latency": latency,
        "scale": scale,
    }


def main():
    names = list(parts(0))
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Of {', '.join(names)}. Default: all.")
    parser.add_argument(
        "--retry-queues",
        type=int,
        default=300,
        metavar="N",
        help="The size of the retry estate, which retry-growth compares with a tenth of it. "
        "Default: 300. With 3000 it takes many minutes.",
    )
    given = parser.parse_args()
    if unknown := set(given.parts) - set(names):
        parser.error(f"There is no part {min(unknown)}. Choose from {', '.join(names)}.")
    with throwaway() as (folder, node):
        print("| Work | Ours | Against | Theirs | Ratio |\n|---|--:|---|--:|--:|")
        for name in given.parts or names:
            parts(given.retry_queues)[name](folder, node)


if __name__ == "__main__":
    main()
