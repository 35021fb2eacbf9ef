"""Read a broker, choose what belongs in an export, and write that as topology files."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from rabbit_setup._convert.any_file import parse_any
from rabbit_setup._convert.export_writer import WrittenTopology, write_down
from rabbit_setup._convert.inventory import LEFT_OUT, NOT_CARRIED, NOT_NEEDED, Inventory
from rabbit_setup._convert.selection import Selection
from rabbit_setup._convert.unmanaged import keep_unmanaged
from rabbit_setup._files.files import read_sources
from rabbit_setup._files.problems import Problems
from rabbit_setup._files.topology import load_sources
from rabbit_setup._generated.parts import retired_parts
from rabbit_setup._generated.unroutable import as_generated
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.permission import FULL_ACCESS
from rabbit_setup._kinds.user import password_matches, user_key
from rabbit_setup._management.client import in_parallel
from rabbit_setup._management.failures import NotAllowedError, NotFoundError
from rabbit_setup._management.reader import list_vhosts
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.resource import Key, Resource, Resources
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import counted, listed, quoted
from rabbit_setup._model.topology import Declared, Source

_GUEST = "guest"


def export_text(session: Session, selection: Selection, *, vhost: str | None, with_secrets: bool) -> str:
    """With no standard error to report on, the text itself says what was left out."""
    written = export(session, selection, vhost=vhost, with_secrets=with_secrets)
    return written.text(remarks(written, (NOT_CARRIED, LEFT_OUT)))


def export(
    session: Session, selection: Selection, *, vhost: str | None, with_secrets: bool
) -> WrittenTopology:
    inventory = read_inventory(session, vhost, is_partial=vhost is not None)
    selection.narrow(inventory)
    return write_down(inventory, with_secrets=with_secrets, keeps_faults=False)


def export_unmanaged(
    session: Session,
    selection: Selection,
    declared: Declared,
    variables: Mapping[str, str],
    var_files: Iterable[Path],
    *,
    vhost: str | None,
    with_secrets: bool,
) -> WrittenTopology:
    """`declared` was loaded with these variables, and is not narrowed."""
    files = {name: source for name, source in declared.sources.items() if name not in declared.overlays}
    laid_over = {name: declared.sources[name] for name in declared.overlays}
    of_variables = read_sources(var_files, Problems())

    def beside_the_files(source: Source, unset: Mapping[str, str]) -> Resources:
        return load_sources(
            {**files, "": source}, laid_over, {**variables, **unset}, parse_any, var_files=of_variables
        ).resources

    inventory = read_inventory(session, vhost, is_partial=True)
    selection.narrow(inventory, declared.resources)
    keep_unmanaged(inventory, declared)
    return write_down(inventory, with_secrets=with_secrets, keeps_faults=False, read_back=beside_the_files)


def remarks(written: WrittenTopology, rules: tuple[str, ...] = (NOT_CARRIED,)) -> list[str]:
    """What the file itself must say, so that nobody takes it for more than it is."""
    return [f"{note.message} {note.help}" for note in written.notes if note.rule in rules]


def read_inventory(session: Session, vhost: str | None, *, is_partial: bool) -> Inventory:
    is_administrator = session.cluster.grants("administrator")
    names = list_vhosts(session.client) if vhost is None else [vhost]
    closed = set() if is_administrator or vhost is not None else _closed(session, names)
    snapshot = session.snapshot(set(names) - closed)
    if vhost is not None and vhost not in snapshot.vhosts:
        raise BrokerError(f"The broker has no vhost {quoted(vhost)}.")
    inventory = inventory_of_snapshot(snapshot, vhost)
    if is_partial:
        login = user_key(session.connection, session.cluster.login)
        leave_out_administrator(inventory, login, "apply gives its own login the access that it needs")
    note_blind_spots(inventory, snapshot, closed, is_whole=vhost is None)
    return inventory


def _closed(session: Session, vhosts: list[str]) -> set[str]:
    """The monitoring tag lists vhosts that the login cannot enter."""

    def is_closed(vhost: str) -> bool:
        try:
            session.client.rows("policies", vhost)
        except (NotAllowedError, NotFoundError):
            return True
        return False

    return {vhost for vhost, closed in zip(vhosts, in_parallel(is_closed, vhosts), strict=True) if closed}


def inventory_of_snapshot(snapshot: Snapshot, vhost: str | None) -> Inventory:
    inventory = Inventory(rabbitmq=snapshot.cluster.version)
    retired = retired_parts(snapshot.resources)
    for key, resource in as_generated(snapshot.resources).items():
        was_read = not key.vhost or key.vhost in snapshot.vhosts
        if was_read and key not in retired and not KINDS[key.kind].is_brokers_own(resource):
            inventory.add(resource)
    if vhost is not None:
        inventory.keep_vhost(vhost)
    guest = inventory.resources.get(user_key(snapshot.connection, _GUEST))
    if guest and _is_as_installed(guest):
        leave_out_administrator(inventory, guest.key, "every new broker has it")
    return inventory


def leave_out_administrator(inventory: Inventory, user: Key, reason: str) -> None:
    """The broker gives whoever creates a vhost full access to it. That is no part of a topology."""
    granted = [
        key
        for key, resource in inventory.resources.items()
        if key.kind == "permission" and key.name == user.name and resource.attributes == FULL_ACCESS
    ]
    for key in granted:
        del inventory.resources[key]
    parts = [f"full access to {counted(len(granted), 'vhost')}"] if granted else []
    if user.name not in inventory.permitted_users() and user in inventory.resources:
        del inventory.resources[user]
        parts.insert(0, "the user")
    if parts:
        message = f"Left out for {quoted(user.name)}, since {reason}: {' and '.join(parts)}."
        inventory.notes.warning(NOT_NEEDED, None, message, "Add it if an application logs in as this user.")


def note_blind_spots(
    inventory: Inventory, snapshot: Snapshot, closed: Collection[str], *, is_whole: bool
) -> None:
    """`closed` are the vhosts that the login can name but not enter."""
    if snapshot.cluster.grants("administrator"):
        return
    unread = [kind for kind in KINDS.values() if kind.name in snapshot.unread]
    unseen = [
        kind.section.replace("_", " ") for kind in unread if is_whole or kind.name != "global_parameter"
    ]
    if closed:
        unseen.append(f"the inside of {listed(map(quoted, sorted(closed)))}")
    elif is_whole:
        unseen.append("any vhost in which it has no permission")
    message = f"{quoted(snapshot.cluster.login)} is no administrator, and could not see: {', '.join(unseen)}."
    inventory.notes.warning(NOT_CARRIED, None, message, "Export as an administrator to get those too.")


def _is_as_installed(guest: Resource) -> bool:
    has_password = password_matches(_GUEST, guest["password_hash"].value, guest["hashing_algorithm"])
    return has_password and guest["tags"] == ["administrator"] and not guest["limits"]
