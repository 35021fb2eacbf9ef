"""Bindings that do not fit the type of their exchange."""

from collections import Counter
from collections.abc import Iterator

from rabbit_setup._kinds.binding import destination_of, source_of
from rabbit_setup._kinds.exchange import ONE_OF_ALL, RECENT_HISTORY, SHIPPED_TYPES
from rabbit_setup._lint.context import Context
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._lint.rules.exchange_types import (
    bindings_from,
    refused_bindings,
)
from rabbit_setup._model.text import did_you_mean, listed, quoted
from rabbit_setup._routing.messages import (
    WILDCARDS,
    X_MATCH,
    X_MATCH_CHOICES,
    conditions,
    has_wildcard,
    words,
)

_KEY = ("routing_key",)


@rule("invalid-binding", "error")
def invalid_binding(context: Context) -> Iterator[Finding]:
    """A binding's key, arguments or destination are not what the type of its exchange takes."""
    for binding, source in bindings_from(context, "headers"):
        match = binding["arguments"].get(X_MATCH, "all")
        if match not in X_MATCH_CHOICES:
            cure = did_you_mean(
                str(match).lower(), X_MATCH_CHOICES, f"Write one of {listed(X_MATCH_CHOICES)}."
            )
            yield Finding(binding, f"The {source} refuses this {X_MATCH}.", cure, ("arguments", X_MATCH))
    yield from refused_bindings(context)


@rule("wildcard-on-direct", "warning")
def wildcard_on_direct(context: Context) -> Iterator[Finding]:
    """A binding has a wildcard, but its exchange compares keys letter by letter."""
    for binding, source in bindings_from(context, "direct"):
        if has_wildcard(binding["routing_key"]):
            message = f"The {source} has no wildcards: {quoted(binding['routing_key'])} matches only itself."
            yield Finding(binding, message, "Give the exchange type: topic, or list the keys.", _KEY)


@rule("wildcard-inside-word", "warning")
def wildcard_inside_word(context: Context) -> Iterator[Finding]:
    """`*` or `#` is part of a word, where it is no wildcard."""
    for binding, _ in bindings_from(context, "topic"):
        for word in words(binding["routing_key"]):
            if word not in WILDCARDS and any(sign in word for sign in WILDCARDS):
                message = f"{quoted(word)} matches only itself: a wildcard must be a whole word."
                yield Finding(binding, message, 'Set it apart with dots, as in "order.*".', _KEY)


@rule("ignored-routing-key", "warning")
def ignored_routing_key(context: Context) -> Iterator[Finding]:
    """A binding has a key, but its exchange does not look at keys."""
    shared = list(bindings_from(context, *ONE_OF_ALL))
    # On these exchanges a key has one use: it tells apart several bindings to the same queue.
    counts = Counter((source_of(binding), destination_of(binding)) for binding, _ in shared)
    alone = [(b, source) for b, source in shared if counts[source_of(b), destination_of(b)] == 1]
    for binding, source in (*bindings_from(context, "fanout", "headers", RECENT_HISTORY), *alone):
        if binding["routing_key"] not in ("", "#"):
            message = f"The {source} ignores keys, so {quoted(binding['routing_key'])} filters nothing."
            yield Finding(binding, message, "Remove the key, or use a direct or topic exchange.", _KEY)


@rule("ignored-header", "warning")
def ignored_header(context: Context) -> Iterator[Finding]:
    """A binding's headers filter nothing."""
    for binding, source in bindings_from(context, "headers"):
        for name in binding["arguments"]:
            if name.lower().replace("_", "-") in (X_MATCH, "xmatch") and name != X_MATCH:
                message = f"The {source} does not take {quoted(name)} for {X_MATCH}."
                yield Finding(binding, message, f"Write {X_MATCH}.", ("arguments", name))
            elif name != X_MATCH and name not in conditions(binding):
                message = f"The {source} skips headers that start with x-, so {quoted(name)} filters nothing."
                yield Finding(
                    binding, message, f"Set {X_MATCH} to all-with-x or any-with-x.", ("arguments", name)
                )
    for binding, source in bindings_from(context, "direct", "topic", "fanout", *SHIPPED_TYPES):
        if X_MATCH in binding["arguments"]:
            message = f"The {source} ignores headers, so these arguments filter nothing."
            yield Finding(binding, message, "Give the exchange type: headers.", ("arguments", X_MATCH))
    yield from _without_headers(context)


def _without_headers(context: Context) -> Iterator[Finding]:
    """With no header to compare, `all` takes every message and `any` takes none."""
    bindings = list(bindings_from(context, "headers"))
    filtered = {(source_of(b), destination_of(b)) for b, _ in bindings if conditions(b)}
    for binding, source in bindings:
        if binding["arguments"].keys() - {X_MATCH}:
            continue
        if binding["arguments"].get(X_MATCH) in ("any", "any-with-x"):
            message = f"This binding names no header, so it takes no message from the {source}."
            yield Finding(binding, message, "Name a header, or remove the binding.")
        elif (source_of(binding), destination_of(binding)) in filtered:
            message = (
                f"This binding names no header, so {quoted(destination_of(binding).name)} gets every message "
                f"of the {source}, and its other bindings there filter nothing."
            )
            yield Finding(binding, message, "Remove either this binding or the others.")
