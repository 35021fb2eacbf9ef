"""`alerts` as rules over the metrics of RabbitMQ's Prometheus plugin."""

import json
from collections.abc import Mapping
from typing import Any

from rabbit_setup._model.text import quoted
from rabbit_setup._model.topology import Declared
from rabbit_setup._model.units import format_duration
from rabbit_setup._model.version import NEWEST, Since, Version
from rabbit_setup._monitoring.watches import Watch, watches

AlertRule = dict[str, Any]

# The series of single queues, without their prefix.
_READY = "queue_messages_ready"
_MESSAGES = "queue_messages"
_CONSUMERS = "queue_consumers"
_PUBLISHED = "queue_exchange_messages_published_total"
_UNACKNOWLEDGED = "queue_messages_unacked"
# RabbitMQ 3 counts these only by channel.
_POLLS = [f"{by}_{kind}_total" for by in ("queue", "channel") for kind in ("get", "get_ack", "get_empty")]
_POLL_SPAN = "3m"
"""It must hold two scrapes, which by default are a minute apart."""
_RECEIVED = "rabbitmq_global_messages_received_total"
_ALARMS = {
    "memory": "rabbitmq_alarms_memory_used_watermark",
    "disk": "rabbitmq_alarms_free_disk_space_watermark",
}
# Names reach an annotation through labels only, since an annotation is a template.
_QUEUE = "{{ $labels.queue }} in vhost {{ $labels.vhost }}"
# By alert: the rule's name, the metric, the comparison, and what to say.
_THRESHOLDS = {
    "max_depth": ("RabbitMQQueueTooDeep", _READY, ">", "{{ $value }} ready messages"),
    "min_consumers": ("RabbitMQTooFewConsumers", _CONSUMERS, "<", "{{ $value }} consumers"),
    "max_errors": ("RabbitMQTooManyErrors", _MESSAGES, ">", "{{ $value }} parked messages"),
    "unroutable": (
        "RabbitMQUnroutableMessages",
        _MESSAGES,
        ">",
        "{{ $value }} messages that matched no binding",
    ),
}


def prometheus_rules(
    declared: Declared, labels: Mapping[str, str], *, detailed: bool = False
) -> tuple[dict[str, Any], list[str]]:
    """A rule file, and a sentence for each alert that it lacks. `labels` pick the cluster's series."""
    groups = [{"name": "rabbit-setup", "rules": _alarm_rules(labels)}]
    prefix = "rabbitmq_detailed_" if detailed else "rabbitmq_"
    left_out = []
    for vhost, watched in watches(declared).items():
        rules, counted = [], {}
        for watch in watched:
            if reason := _why_inexpressible(watch, declared.rabbitmq or NEWEST):
                left_out.append(
                    f"{watch.alert} of {quoted(watch.queue.name)} in vhost {quoted(vhost.name)}: {reason}"
                )
                continue
            selector = _selector({**labels, "vhost": vhost.name, "queue": watch.counted_queue})
            if watch.alert == "max_silence":
                rules += _silence_rules(watch, prefix, selector, labels)
            else:
                rules.append(_threshold_rule(watch, prefix, selector))
            counted[selector] = _missing_rule(prefix + _READY + selector, _QUEUE)
            # Each family of detailed series is scraped only if it is asked for.
            if detailed and watch.alert == "min_consumers":
                counted[_CONSUMERS + selector] = _missing_rule(prefix + _CONSUMERS + selector, _QUEUE)
        if rules:
            groups.append({"name": f"rabbit-setup vhost {vhost.name}", "rules": [*rules, *counted.values()]})
    return {"groups": groups}, left_out


def _why_inexpressible(watch: Watch, version: Version) -> str | None:
    if watch.alert == "max_error_age":
        return "no metric gives the time at which a message was parked."
    if watch.alert == "max_silence" and version < Since.PUBLISH_METRIC_PER_QUEUE:
        return (
            "a queue's publishes have no usable metric before RabbitMQ 4.0.3, "
            f"so the files must name {Since.PUBLISH_METRIC_PER_QUEUE} or later."
        )
    return None


def _selector(labels: Mapping[str, str], *more: str) -> str:
    matchers = [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in labels.items()]
    matchers += more
    return f"{{{', '.join(matchers)}}}" if matchers else ""


def _rule(
    name: str, expression: str, summary: str, severity: str = "critical", wait: str = "1m"
) -> AlertRule:
    return {
        "alert": name,
        "expr": expression,
        "for": wait,
        "labels": {"severity": severity},
        "annotations": {"summary": summary},
    }


def _threshold_rule(watch: Watch, prefix: str, selector: str) -> AlertRule:
    name, metric, comparison, amount = _THRESHOLDS[watch.alert]
    expression = f"max by (vhost, queue) ({prefix}{metric}{selector}) {comparison} {watch.limit}"
    if watch.alert == "min_consumers":
        asking = (f"increase({prefix}{polls}{selector}[{_POLL_SPAN}]) > 0" for polls in _POLLS)
        unsubscribed = f"{prefix}{_CONSUMERS}{selector} == 0"
        busy = f"({prefix}{_UNACKNOWLEDGED}{selector} > 0 and on (vhost, queue) {unsubscribed})"
        expression += f" unless on (vhost, queue) ({' or '.join([*asking, busy])})"
    return _rule(
        name, expression, f"{_QUEUE} has {amount}.", "warning" if watch.alert == "unroutable" else "critical"
    )


def _silence_rules(watch: Watch, prefix: str, selector: str, labels: Mapping[str, str]) -> list[AlertRule]:
    span, counter = format_duration(round(watch.limit * 1000)), prefix + _PUBLISHED + selector
    # The counter does not exist until the first publish, which `increase` alone would therefore miss.
    published = f"increase({counter}[{span}]) > 0 or ({counter} unless {counter} offset {span})"
    existed = f"max by (vhost, queue) ({prefix}{_READY}{selector} offset {span})"
    quiet = f"({existed} unless on (vhost, queue) ({published}))"
    # What other protocols publish is counted only for the whole broker.
    others = _selector(labels, 'protocol!="amqp091"')
    uncounted = f"(increase({_RECEIVED}{others}[{span}]) > 0)"
    depth = prefix + _MESSAGES + selector
    grown = f"({depth} > min_over_time({depth}[{span}]))"
    return [
        _rule(
            "RabbitMQQueueSilent",
            f"{quiet} unless on () {uncounted}",
            f"Nothing was published to {_QUEUE} for {span}.",
        ),
        _rule(
            "RabbitMQSilenceUnknown",
            f"({quiet} and on () {uncounted}) unless on (vhost, queue) {grown}",
            f"No publish to {_QUEUE} was counted for {span}, but protocols that are not counted are in use.",
            "warning",
        ),
    ]


def _missing_rule(series: str, subject: str) -> AlertRule:
    """Without this, a rule whose series is gone would look like one that is not firing."""
    summary = f"There are no metrics for {subject}, so its alerts cannot fire."
    return _rule("RabbitMQMetricsMissing", f"absent({series})", summary, "warning", "5m")


def _alarm_rules(labels: Mapping[str, str]) -> list[AlertRule]:
    selector = _selector(labels)
    rules = [
        _rule(
            f"RabbitMQ{resource.title()}Alarm",
            f"{metric}{selector} > 0",
            f"{{{{ $labels.instance }}}} has a {resource} alarm, and blocks publishers.",
            wait="0s",
        )
        for resource, metric in _ALARMS.items()
    ]
    return [*rules, _missing_rule(_ALARMS["memory"] + selector, "the broker")]
