"""A plan as people read it: lines with a style each, which the terminal may colour."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from rabbit_setup._kinds import KINDS
from rabbit_setup._model.plan import Changeset, Drift, Effect, Field, PlannedStep
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.text import counted, listed, printable, quoted
from rabbit_setup._plan.output.entries import LEVELS, SYMBOLS, PlanEntry, by_place, entries_of, totals_of
from rabbit_setup._terminal.values import field_text, shorthand_text, value_text

_STYLES = {"+": "green", "~": "yellow", "-/+": "magenta", "->": "magenta", "-": "red"}
_FIELD, _NAMED = " " * 8, 8


class StyledLine(NamedTuple):
    text: str
    style: str = ""


def plan_lines(changeset: Changeset, *, full: bool = False) -> list[StyledLine]:
    """Unless `full`, what a shorthand generates is folded under its line, and long lists are cut."""
    entries, blocks = entries_of(changeset), []
    for (connection, vhost), here in groupby(entries, lambda entry: by_place(entry.key)[:2]):
        heading = f"In vhost {quoted(vhost)}" if vhost else "In the cluster"
        heading += f" on {quoted(connection)}:" if changeset.several_connections else ":"
        blocks.append(
            [StyledLine(heading, "bold"), *(line for e in here for line in _entry(changeset, e, full))]
        )
    blocks += [list(_strays(changeset, changeset.drift))] if changeset.drift else []
    if changeset.connections:
        changed = (StyledLine("  " + " ".join(field_text(f)), "yellow") for f in changeset.connections)
        blocks.append([StyledLine("In the connections, which get the login of the run:", "bold"), *changed])
    blocks += [list(_remarks(changeset, full)), [*_setting(changeset), *_totals(changeset, entries)]]
    return [line for block in blocks if block for line in (StyledLine(""), *block)][1:]


def destinations(changeset: Changeset) -> list[str]:
    clusters = changeset.clusters
    return [
        f"{printable(url)} (cluster {quoted(clusters[name].name)})" for name, url in changeset.urls.items()
    ]


def _setting(changeset: Changeset) -> Iterator[StyledLine]:
    yield from (StyledLine(f"Broker: {place}") for place in destinations(changeset))
    if names := changeset.overridden:
        yield StyledLine(f"The environment overrides the files in: {', '.join(names)}.", "yellow")


def described(resource: Resource, *, with_vhost: bool = False) -> str:
    kind = KINDS[resource.key.kind]
    arguments = resource["arguments"] if resource.key.kind == "binding" else None
    what = kind.describe(resource) + (f" with {value_text(arguments)}" if arguments else "")
    return what + (f" in {quoted(resource.key.vhost)}" if with_vhost and kind.in_vhost else "")


def kind_counts(keys: Iterable[Key]) -> str:
    """`2 exchanges, 1 queue`."""
    counts = Counter(key.kind for key in keys)
    names = sorted(counts, key=LEVELS.__getitem__)
    return ", ".join(
        counted(counts[n], n.replace("_", " "), KINDS[n].section.replace("_", " ")) for n in names
    )


def _entry(changeset: Changeset, entry: PlanEntry, full: bool) -> Iterator[StyledLine]:
    shown = [step for step in entry.generated if full or _stands_out(step, entry)]
    keys = {step.key for step in shown}
    folded = [step for step in entry.generated if step.key not in keys]
    lines = list(_shorthands(entry, folded))
    if entry.step:
        fields = entry.step.fields if full else _written_fields(entry.step, entry, bool(folded))
        yield from _step(changeset, entry.step, fields, lines)
    elif lines:
        yield from (StyledLine(f"  ~ {entry.key.kind} {quoted(entry.key.name)}", "yellow"), *lines)
    for step in sorted(shown, key=lambda step: by_place(step.key)):
        yield from _step(changeset, step, step.fields, ())


def _stands_out(generated: PlannedStep, entry: PlanEntry) -> bool:
    """A mere possibility that its entry has as well says nothing new."""
    known = {hazard.name for hazard in entry.step.hazards} if entry.step and not generated.counts else set()
    is_risky = any(hazard.name not in known for hazard in generated.hazards)
    return is_risky or bool(generated.effects) or generated.action in ("replace", "update")


def _written_fields(step: PlannedStep, entry: PlanEntry, has_folded: bool) -> list[Field]:
    """Without those that a shorthand sets."""
    if step.key.kind == "permission" and entry.shorthands:
        had_patterns = step.before and all(line.before is None for line in entry.shorthands)
        return [
            Field(field.path, field.before, None) for field in step.fields if had_patterns and field.before
        ]
    origin = step.resource.origin
    written = origin.body.get("arguments", ()) if origin and origin.body else ()
    hides = has_folded and step.action == "create" and origin
    return [f for f in step.fields if not (hides and f.path[0] == "arguments" and f.path[-1] not in written)]


def _shorthands(entry: PlanEntry, folded: list[PlannedStep]) -> Iterator[StyledLine]:
    """The last of them counts the generated objects."""
    created, deleted = ([s.key for s in folded if s.action == action] for action in ("create", "delete"))
    parts = [
        f"{verb} {kind_counts(keys)}" for verb, keys in (("adds", created), ("removes", deleted)) if keys
    ]
    remark = "its patterns follow what it names" if entry.only_follows else "; ".join(parts)
    lines = list(map(shorthand_text, entry.shorthands))
    if folded and not lines:
        kept = next((step.shorthand for step in folded if step.shorthand), "")
        is_change = (created and deleted) or (kept and entry.action != "create")
        lines = [("~" if is_change else "+" if created else "-", kept or "generated objects")]
    for number, (mark, text) in enumerate(lines, 1):
        tail = f"  # {remark}" if remark and number == len(lines) else ""
        yield StyledLine(f"{_FIELD}{mark} {text}{tail}", _STYLES[mark])


def _step(
    changeset: Changeset, step: PlannedStep, fields: Iterable[Field], shorthands: Iterable[StyledLine]
) -> Iterator[StyledLine]:
    symbol, what = SYMBOLS[step.action], described(step.resource)
    what += f", from {quoted(step.renames.name)}" if step.renames else ""
    held = step.counts
    counts = (("message", held.messages), ("consumer", held.consumers)) if held else ()
    remarks = [f"{noun}s unknown" if n is None else counted(n, noun) for noun, n in counts]
    remarks += [f"for {step.shorthand}"] if step.shorthand else []
    yield StyledLine(f"  {symbol} {what}{'  # ' if remarks else ''}{', '.join(remarks)}", _STYLES[symbol])
    for field in fields if step.key.kind != "binding" else ():
        mark, text = field_text(field)
        reason = "  # forces replacement" if field.forces_replacement else ""
        yield StyledLine(f"{_FIELD}{mark} {text}{reason}", "" if step.action == "create" else _STYLES[mark])
    yield from shorthands
    yield from _effects(step.key, step.effects)
    for hazard in step.hazards:
        yield StyledLine(f"{_FIELD}! {hazard.name}: {printable(hazard.reason)}", "bold red")
    for note in step.notes:
        yield StyledLine(f"{_FIELD}{printable(note)}", "cyan")
    if step.hazards or step.action == "delete":
        yield StyledLine(f"{_FIELD}{changeset.address(step.key)}", "dim")


def _effects(cause: Key, effects: Iterable[Effect]) -> Iterator[StyledLine]:
    subjects: dict[tuple[bool, str, str], list[Key]] = defaultdict(list)
    for effect in effects:
        subjects[not effect.is_declared, *field_text(effect.field)].append(effect.subject)
    for (is_undeclared, mark, text), keys in sorted(subjects.items()):
        names = "it" if keys == [cause] else listed(quoted(key.name) for key in keys)
        whose = ", which the files do not declare" if is_undeclared else ""
        yield StyledLine(f"{_FIELD}{mark} {text}  # in force on {names}{whose}", _STYLES[mark])


def _strays(changeset: Changeset, drift: Drift) -> Iterator[StyledLine]:
    if drift.strays:
        yield StyledLine("On the broker, and not in the files:", "bold")
    for stray in sorted(drift.strays, key=lambda stray: by_place(stray.resource.key)):
        key, remark = stray.resource.key, "  # `owns` covers it" if stray.is_owned else ""
        yield StyledLine(f"  ? {described(stray.resource, with_vhost=True)}{remark}", "yellow")
        yield from _effects(key, stray.effects)
        yield from (StyledLine(f"{_FIELD}{act}", "cyan") for act in stray.acts)
        yield StyledLine(f"{_FIELD}{changeset.address(key)}", "dim")


def _remarks(changeset: Changeset, full: bool) -> Iterator[StyledLine]:
    def named(keys: list[Key]) -> Iterator[StyledLine]:
        if not full and len(keys) > _NAMED:
            # Bindings are many and say little; the queues and exchanges are what a reader looks for.
            keys = [key for key in keys if key.kind != "binding"]
        if full or len(keys) <= _NAMED:
            yield from (StyledLine(f"    {changeset.address(key)}", "dim") for key in keys)

    for unseen in changeset.drift.unseen if changeset.drift else ():
        where = f" on {quoted(unseen.connection)}" if changeset.several_connections else ""
        hidden = [*unseen.sections, *(f"the vhost {quoted(name)}" for name in unseen.vhosts)]
        yield StyledLine(
            f"Not checked, since {quoted(unseen.login)}{where} cannot see them: {', '.join(hidden)}.",
            "yellow",
        )
    for key, reason in changeset.skipped.items():
        yield StyledLine(f"Skipped, since {reason}: {changeset.address(key)}", "yellow")
    for key, names in changeset.not_compared.items():
        yield StyledLine(
            f"Secret not compared, since {printable(listed(names))} is not set: {changeset.address(key)}",
            "yellow",
        )
    if unmanaged := list(changeset.unmanaged):
        yield StyledLine(f"Unmanaged, and left alone: {kind_counts(unmanaged)}.")
        yield from named(unmanaged)
    if cleanup := [resource.key for resource in changeset.cleanup]:
        yield StyledLine(f"Cleanup, by the first apply that finds them empty: {kind_counts(cleanup)}.")
        yield from named(cleanup)
    for rename in changeset.renames:
        if rename.used_by:
            yield StyledLine(
                f"Renamed {changeset.address(rename.old)}: {printable(rename.used_by)}.", "yellow"
            )


def summary(changeset: Changeset, entries: list[PlanEntry]) -> str:
    """Empty if there is nothing to do."""
    strays = changeset.drift.strays if changeset.drift else ()
    connections = {field.path[0] for field in changeset.connections}
    others = ((len(strays), "undeclared object"), (len(connections), "changed connection"))
    return ", ".join(filter(None, [totals_of(entries), *(counted(n, noun) for n, noun in others if n)]))


def not_compared(changeset: Changeset) -> str:
    """Ends a summary, which must not promise more than was looked at."""
    count = len(changeset.not_compared)
    return f", with {counted(count, 'secret')} not compared" if count else ""


def _totals(changeset: Changeset, entries: list[PlanEntry]) -> Iterator[StyledLine]:
    unknown = not_compared(changeset)
    if not (totals := summary(changeset, entries)):
        verdict = "No drift" if changeset.drift else "No changes"
        yield StyledLine(f"{verdict}{unknown}.", "bold yellow" if unknown else "bold green")
        return
    generated = sum(len(entry.generated) for entry in entries)
    more = f" That takes {counted(generated, 'change')} to generated objects." if generated else ""
    yield StyledLine(f"{'Drift' if changeset.drift else 'Plan'}: {totals}{unknown}.{more}", "bold")
    if hazards := Counter(hazard.name for step in changeset.steps for hazard in step.hazards):
        yield StyledLine(
            f"Hazards: {', '.join(f'{name} ({count})' for name, count in hazards.items())}.", "bold red"
        )
