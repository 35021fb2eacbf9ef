"""Saved plans: versioned JSON that holds references to secrets, never their values."""

import hashlib
import json
import secrets
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from rabbit_setup._kinds import KINDS
from rabbit_setup._model.connection import ConnectionSettings
from rabbit_setup._model.errors import RefusedError
from rabbit_setup._model.plan import MOVES_MESSAGES, Changeset, ClusterMark, Hazard, PlannedStep, Rename, Step
from rabbit_setup._model.resource import Key, Resource, canonical, secrets_in
from rabbit_setup._model.schemas import schema
from rabbit_setup._model.secret import Secret
from rabbit_setup._model.text import listed, printable

FORMAT = 3
"""Format 1 had no `method`, `app_declares`, `renames` or `only_with`. Format 2 had no `overridden`."""
MAX_BYTES = 100_000_000
MAX_DEPTH = 80

SecretReader = Callable[[Mapping[str, Any]], Secret]


@dataclass(frozen=True)
class SavedPlan:
    changeset: Changeset
    """Its steps have no `before`: they are whole once they have been checked against the broker."""
    fingerprints: Mapping[Key, str]
    """Of the live objects that the steps change."""
    salt: str
    connections: Mapping[str, ConnectionSettings | None]
    """None where the address came from the command line, and must be given again."""

    def is_unchanged(self, step: Step, live: Resource | None) -> bool:
        return self.fingerprints.get(step.key) == fingerprint(live, self.salt)


def fingerprint(resource: Resource | None, salt: str) -> str | None:
    """A quick hash of something that holds a password could be searched, so that gets a slow one."""
    if resource is None or (resource.is_absent and KINDS[resource.key.kind].is_immutable):
        return None
    data = canonical(resource.attributes).encode()
    if any(secrets_in(resource.attributes)):
        return hashlib.scrypt(data, salt=salt.encode(), n=2**14, r=8, p=1, dklen=16).hex()
    return hashlib.sha256(salt.encode() + data).hexdigest()[:32]


def _reference(secret: Secret, where: str) -> dict[str, Any]:
    if secret.file:
        return {"file": secret.file}
    if secret.reference is None:
        cure = "Move it into a variable, as in ${MQ_PASSWORD}, that the environment or --var sets."
        raise RefusedError(f"A saved plan holds no secrets, but {where} has one written in the files. {cure}")
    return {"reference": secret.reference, "is_uri": secret.is_uri}


def _without_secrets(value: Any, path: list[str | int], found: list[dict[str, Any]], where: str) -> Any:
    if isinstance(value, Secret):
        found.append({"path": path, "was_set": value.value is not None, **_reference(value, where)})
        return None
    if isinstance(value, dict):
        return {key: _without_secrets(item, [*path, key], found, where) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_secrets(item, [*path, index], found, where) for index, item in enumerate(value)]
    return value


def _step_to_json(step: PlannedStep, salt: str) -> dict[str, Any]:
    found: list[dict[str, Any]] = []
    attributes = dict(step.after.attributes) if step.after else None
    if step.after and step.action == "update":
        changed = {field.path[0] for field in step.fields}
        attributes = dict(KINDS[step.key.kind].needed_for_update(step.after, changed))
    return {
        "action": step.action,
        "key": step.key,
        "attributes": _without_secrets(attributes, [], found, step.key.address()),
        "secrets": found,
        "fingerprint": fingerprint(step.before, salt),
        "hazards": [asdict(hazard) for hazard in step.hazards],
        "notes": step.notes,
        "part_of": step.part_of,
        "shorthand": step.shorthand,
        "goes_with": step.goes_with,
        "resumes": step.resumes,
        "method": step.method,
        "renames": step.renames,
        "app_declares": step.app_declares,
    }


def _connection_to_json(connection: ConnectionSettings) -> dict[str, Any]:
    where = f"the connection {printable(connection.name)}"
    settings = {key: _reference(secret, where) for key, secret in connection.settings.items()}
    return {"settings": settings, "folders": connection.folders}


def dump(changeset: Changeset, connections: Mapping[str, ConnectionSettings | None]) -> str:
    salt = secrets.token_hex(16)
    document = {
        "format": FORMAT,
        "salt": salt,
        "stamp": changeset.stamp,
        "several_connections": changeset.several_connections,
        "clusters": {
            name: {**asdict(mark), "connection": (given := connections[name]) and _connection_to_json(given)}
            for name, mark in changeset.clusters.items()
        },
        "steps": [_step_to_json(step, salt) for step in changeset.steps],
        "renames": [[rename.old, rename.new, rename.rights] for rename in changeset.renames],
        "cleanup": [resource.key for resource in changeset.cleanup],
        "overridden": changeset.overridden,
    }
    return json.dumps(document, indent=1) + "\n"


def _refusal(reason: str) -> RefusedError:
    return RefusedError(
        f"This is not a usable saved plan: {reason}. Make one with `rabbit-setup plan --out`."
    )


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [
        v for x in level if isinstance(x, dict | list) for v in (x.values() if isinstance(x, dict) else x)
    ]:
        depth += 1
    return depth


def _parse(data: bytes) -> dict[str, Any]:
    from jsonschema import Draft202012Validator

    if len(data) > MAX_BYTES:
        raise _refusal(f"it is larger than {MAX_BYTES // 10**6} MB")
    try:
        document = json.loads(data)
        json.dumps(document, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        raise _refusal("it is not JSON") from None
    if _depth(document) > MAX_DEPTH:
        raise _refusal(f"it is nested deeper than {MAX_DEPTH} levels")
    if isinstance(document, dict) and isinstance(document.get("format"), int) and document["format"] > FORMAT:
        raise _refusal(f"its format, {document['format']}, needs a newer rabbit-setup")
    for error in Draft202012Validator(schema("plan")).iter_errors(document):
        raise _refusal(f"{printable(error.json_path)} does not fit the schema ({error.validator})")
    return dict(document)


def _key(parts: list[str]) -> Key:
    key = Key(*parts)
    KINDS[key.kind].names(key)  # raises for a kind that is unknown, or a name that does not fit it
    return key


def _step_from_json(entry: Mapping[str, Any], read_secret: SecretReader) -> PlannedStep:
    key, attributes = _key(entry["key"]), entry["attributes"]
    if entry["secrets"] and not KINDS[key.kind].holds_secrets:
        raise ValueError
    for secret in entry["secrets"]:
        holder = attributes
        for name in secret["path"][:-1]:
            holder = holder[name]
        value = holder[secret["path"][-1]] = read_secret(secret)
        # An update would take the unset secret for unchanged, and skip what the plan promised.
        if secret["was_set"] and value.unset:
            needs = f"{key.address()} needs {printable(listed(value.unset))}"
            raise RefusedError(f"The planned change of {needs}, which is not set. Nothing was written.")
    after = None if attributes is None else Resource(key, attributes)
    part_of, goes_with = (entry[name] and _key(entry[name]) for name in ("part_of", "goes_with"))
    hazards = tuple(Hazard(**hazard) for hazard in entry["hazards"])
    method = entry.get("method", "move" if any(hazard.name == MOVES_MESSAGES for hazard in hazards) else None)
    step = PlannedStep(
        entry["action"],
        key,
        None,
        after,
        hazards=hazards,
        notes=tuple(entry["notes"]),
        method=method,
        renames=_key(entry["renames"]) if entry.get("renames") else None,
        app_declares=entry.get("app_declares"),
        part_of=part_of,
        goes_with=goes_with,
        shorthand=entry["shorthand"],
        resumes=entry["resumes"],
    )
    if (after is None) != (step.action == "delete") or not _fits_its_kind(step, entry["fingerprint"]):
        raise ValueError
    return step


def _fits_its_kind(step: Step, fingerprint: str | None) -> bool:
    kind = KINDS[step.key.kind]
    if step.after:
        kind.write(step.after, None)
        if kind.in_vhost and not kind.defaults.keys() <= step.after.attributes.keys():
            return False
    if step.resumes or step.action == "replace":
        return kind.is_immutable and step.action == "replace" and bool(fingerprint or step.resumes)
    if step.renames or step.action == "rename":
        return step.renames is not None and (step.action, step.key.kind, step.renames.kind) == (
            "rename",
            "queue",
            "queue",
        )
    return (fingerprint is None) == (step.action == "create")


def load(data: bytes, read_secret: SecretReader) -> SavedPlan:
    document = _parse(data)
    try:
        steps = tuple(_step_from_json(entry, read_secret) for entry in document["steps"])
        cleanup = tuple(Resource(_key(key), {}) for key in document["cleanup"])
        renames = tuple(
            Rename(_key(old), _key(new), tuple(map(tuple, rights)))
            for old, new, rights in document.get("renames", ())
        )
    except (LookupError, TypeError, ValueError, AttributeError):
        raise _refusal("a step does not fit its kind") from None
    clusters = document["clusters"]
    if any(step.key.connection not in clusters for step in steps):
        raise _refusal("a step names a connection that it does not list")
    connections: dict[str, ConnectionSettings | None] = dict.fromkeys(clusters)
    for name, cluster in clusters.items():
        if saved := cluster["connection"]:
            settings = {key: read_secret(value) for key, value in saved["settings"].items()}
            connections[name] = ConnectionSettings(name, settings, saved["folders"])
    changeset = Changeset(
        steps=steps,
        cleanup=cleanup,
        stamp=document.get("stamp", ""),
        renames=renames,
        clusters={name: ClusterMark(c["name"], c["id"], c["rabbitmq"]) for name, c in clusters.items()},
        several_connections=document["several_connections"],
        overridden=tuple(map(printable, document.get("overridden", ()))),
    )
    fingerprints = {
        Key(*entry["key"]): entry["fingerprint"] for entry in document["steps"] if entry["fingerprint"]
    }
    return SavedPlan(changeset, fingerprints, document["salt"], connections)
