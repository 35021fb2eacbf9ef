"""An audit of a running broker. It only reads."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from rabbit_setup._audit.read_activity import read_activity
from rabbit_setup._audit.report import AuditReport, report
from rabbit_setup._convert.export import read_inventory
from rabbit_setup._convert.export_writer import write_down
from rabbit_setup._convert.inventory import NOT_CARRIED, Inventory
from rabbit_setup._files.topology import load_sources
from rabbit_setup._management.session import Session
from rabbit_setup._model.resource import Resources
from rabbit_setup._model.topology import Declared, Source
from rabbit_setup._model.version import Version


def audit(session: Session, *, vhost: str | None, target: Version | None) -> AuditReport:
    inventory = read_inventory(session, vhost, is_partial=False)
    # The broker is slow to gather statistics, so it does that while we work on the export.
    with ThreadPoolExecutor(1) as pool:
        activity = pool.submit(read_activity, session, list(inventory.resources))
        declared = _as_exported(inventory)
    unseen = (note.message for note in inventory.notes if note.rule == NOT_CARRIED)
    return report(declared, activity.result(), target, unseen)


def _as_exported(inventory: Inventory) -> Declared:
    """An export loads its own text to prove it, and the last reading is the one that stands."""
    declared = Declared({})

    def read_back(source: Source, variables: Mapping[str, str]) -> Resources:
        nonlocal declared
        declared = load_sources({"": source}, variables=variables)
        return declared.resources

    write_down(inventory, with_secrets=False, keeps_faults=False, read_back=read_back)
    return declared
