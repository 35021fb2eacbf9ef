"""What of a broker belongs in an export."""

from collections.abc import Collection

from rabbit_setup._convert.inventory import NOT_CARRIED, NOT_NEEDED, Inventory
from rabbit_setup._generated.ladder import retired_parts
from rabbit_setup._generated.unroutable import as_generated
from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.permission import FULL_ACCESS
from rabbit_setup._kinds.user import password_matches, user_key
from rabbit_setup._model.resource import Key, Resource
from rabbit_setup._model.snapshot import Snapshot
from rabbit_setup._model.text import counted, listed, quoted

_GUEST = "guest"


def take_inventory(snapshot: Snapshot, vhost: str | None) -> Inventory:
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
