"""A broker as topology files."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from rabbit_setup._convert.any_file import parse_any
from rabbit_setup._convert.export_writer import WrittenTopology, write_down
from rabbit_setup._convert.inventory import LEFT_OUT, NOT_CARRIED, Inventory
from rabbit_setup._convert.live import leave_out_administrator, note_blind_spots, take_inventory
from rabbit_setup._convert.selection import Selection
from rabbit_setup._convert.unmanaged import keep_unmanaged
from rabbit_setup._files.files import read_sources
from rabbit_setup._files.problems import Problems
from rabbit_setup._files.topology import load_sources
from rabbit_setup._kinds.user import user_key
from rabbit_setup._management.client import in_parallel
from rabbit_setup._management.failures import NotAllowedError, NotFoundError
from rabbit_setup._management.reader import list_vhosts
from rabbit_setup._management.session import Session
from rabbit_setup._model.errors import BrokerError
from rabbit_setup._model.resource import Resources
from rabbit_setup._model.text import quoted
from rabbit_setup._model.topology import Declared, Source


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
    inventory = take_inventory(snapshot, vhost)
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
