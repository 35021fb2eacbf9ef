"""A plan as JSON."""

from dataclasses import asdict

from rabbit_setup._model.plan import Changeset, Drift, Effect, PlannedStep
from rabbit_setup._model.resource import Key
from rabbit_setup._terminal.diagnostics import diagnostic_json
from rabbit_setup._terminal.values import masked


def identity(changeset: Changeset, key: Key) -> dict[str, object]:
    return {
        "address": changeset.address(key),
        "connection": key.connection,
        "kind": key.kind,
        "vhost": key.vhost or None,
        "name": key.name,
    }


def _effect(changeset: Changeset, effect: Effect) -> dict[str, object]:
    return {
        **identity(changeset, effect.subject),
        "declared": effect.is_declared,
        "setting": effect.field.path[0],
        "before": effect.field.before,
        "after": effect.field.after,
    }


def change_json(changeset: Changeset, step: PlannedStep) -> dict[str, object]:
    return {
        "action": step.action,
        **identity(changeset, step.key),
        "fields": [
            {"path": field.path, "before": masked(field.before), "after": masked(field.after)}
            for field in step.fields
        ],
        "hazards": list(dict.fromkeys(hazard.name for hazard in step.hazards)),
        "notes": [*(f"{hazard.name}: {hazard.reason}" for hazard in step.hazards), *step.notes],
        "method": step.method,
        "effects": [_effect(changeset, effect) for effect in step.effects],
        "messages": step.counts.messages if step.counts else None,
        "consumers": step.counts.consumers if step.counts else None,
        "generated_by": changeset.address(step.part_of) if step.part_of else None,
        **({"renamed_from": changeset.address(step.renames)} if step.renames else {}),
    }


def _drift(changeset: Changeset, drift: Drift) -> dict[str, object]:
    return {
        "drift": [
            {
                **identity(changeset, stray.resource.key),
                "owned": stray.is_owned,
                "acts": stray.acts,
                "effects": [_effect(changeset, effect) for effect in stray.effects],
            }
            for stray in drift.strays
        ],
        "not_visible": list(map(asdict, drift.unseen)),
    }


def plan_json(changeset: Changeset) -> dict[str, object]:
    in_use = {rename.old: {"use": rename.used_by} for rename in changeset.renames if rename.used_by}
    return {
        "brokers": [
            {"connection": name, "url": changeset.urls.get(name), "cluster": mark.name}
            for name, mark in changeset.clusters.items()
        ],
        "overridden": changeset.overridden,
        "connections": [
            {"path": field.path, "before": field.before, "after": field.after}
            for field in changeset.connections
        ],
        "changes": [change_json(changeset, step) for step in changeset.steps],
        "unmanaged": [identity(changeset, key) for key in changeset.unmanaged],
        "cleanup": [{**identity(changeset, r.key), **in_use.get(r.key, {})} for r in changeset.cleanup],
        "skipped": [{**identity(changeset, key), "reason": why} for key, why in changeset.skipped.items()],
        "not_compared": [
            {**identity(changeset, key), "unset": names} for key, names in changeset.not_compared.items()
        ],
        "diagnostics": list(map(diagnostic_json, changeset.diagnostics)),
        **(_drift(changeset, changeset.drift) if changeset.drift else {}),
    }
