"""Write an inventory as one file or a folder of them, and check the text by loading it back."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from rabbit_setup._convert.inventory import Inventory
from rabbit_setup._convert.layout import Layout
from rabbit_setup._convert.placeholders import Placeholders
from rabbit_setup._convert.secrets import hide_secrets
from rabbit_setup._convert.unwritable import (
    add_bound_built_ins,
    bindings_without_destination,
    leave_out_unwritable,
)
from rabbit_setup._files.topology import load_sources
from rabbit_setup._files.yaml_text import Section, yaml_text
from rabbit_setup._generated.shorthand_finder import find_folds
from rabbit_setup._kinds import KINDS
from rabbit_setup._model.diagnostic import Diagnostic, in_file_order
from rabbit_setup._model.resource import Key, Resource, Resources, same
from rabbit_setup._model.text import printable, quoted
from rabbit_setup._model.topology import Source
from rabbit_setup._model.version import NEWEST

CLUSTER_FILE = "_cluster.yml"
_LONGEST_STEM = 60
_WINDOWS_DEVICE = re.compile(r"(?:con|prn|aux|nul|com[0-9]|lpt[0-9])(?:\..*)?")
FORMAT = 1

ReadBack = Callable[[Source, Mapping[str, str]], Resources]
"""Loads a text with these variables."""


@dataclass(frozen=True)
class WrittenTopology:
    layout: Layout
    variables: Mapping[str, str]
    """What each secret variable stands for."""
    notes: list[Diagnostic]
    placeholders: Placeholders

    def header(self, remarks: Iterable[str] = ()) -> str:
        lines = [f"Written by rabbit-setup (export format {FORMAT}).", *map(printable, remarks)]
        if self.variables:
            lines += ["", *self.variable_lines()]
        return "".join(f"# {line}".rstrip() + "\n" for line in lines)

    def variable_lines(self) -> list[str]:
        listed = [f"  {name}: {meaning}" for name, meaning in self.variables.items()]
        return [
            "Set these variables to create the objects that use them, or to compare their secrets:",
            *listed,
        ]

    def text(self, remarks: Iterable[str] = ()) -> str:
        return self.header(remarks) + self.yaml(self.layout.tree)

    def yaml(self, tree: Mapping[str, Any]) -> str:
        return self.placeholders.as_variables(yaml_text(tree))


def _alone(source: Source, variables: Mapping[str, str]) -> Resources:
    return load_sources({"": source}, variables=variables).resources


def write_down(
    inventory: Inventory,
    *,
    with_secrets: bool,
    keeps_faults: bool,
    groups_keys: bool = True,
    read_back: ReadBack = _alone,
) -> WrittenTopology:
    """What would not load back as it is gets a note. It stays, for lint to find, only with `keeps_faults`."""
    leave_out_unwritable(inventory)
    add_bound_built_ins(inventory)
    variables = hide_secrets(inventory, keeps_known=with_secrets)
    urls = {
        name: variables.reference([name, "url"], f"the management URL of {quoted(name)}, with its login")
        for name in inventory.connections
    }
    refused: set[Key] = set()
    while True:
        if not keeps_faults:
            for binding in bindings_without_destination(inventory):
                inventory.leave_out(binding, "so is its destination", "It stays on the broker.")
        folds = find_folds(inventory.resources, inventory.rabbitmq or NEWEST, refused)
        layout = Layout(inventory, folds, urls, groups_keys=groups_keys)
        # An empty variable counts as unset, whatever the environment holds.
        loaded = read_back(Source(yaml_text(layout.tree).encode()), dict.fromkeys(variables, ""))
        faults = _faults(inventory, loaded)
        faulty = set(faults)
        if wrong := {fold.host for fold in folds if fold.concerns(faulty)}:
            refused |= wrong
        elif faults and not keeps_faults:
            for key, fault in faults.items():
                inventory.leave_out(inventory.resources[key], fault, "It stays on the broker, unmanaged.")
        else:
            _note_faults(inventory, faults)
            return WrittenTopology(layout, variables, in_file_order(inventory.notes), inventory.placeholders)


def _faults(inventory: Inventory, loaded: Resources) -> dict[Key, str]:
    expected_absent = {binding.key for binding in bindings_without_destination(inventory)}
    differences = (
        (key, _difference(resource, loaded.get(key), inventory.placeholders))
        for key, resource in inventory.resources.items()
        if key not in expected_absent
    )
    return {key: difference for key, difference in differences if difference}


def _difference(wanted: Resource, loaded: Resource | None, placeholders: Placeholders) -> str | None:
    if loaded is None:
        return "a topology file cannot say it as it is"
    attributes = {**KINDS[wanted.key.kind].defaults, **loaded.attributes}
    for name, value in wanted.attributes.items():
        found = attributes.get(name)
        if name == "arguments" and isinstance(found, dict):
            # A variable gets its argument's type only once it is filled in.
            found = found | {key: item for key, item in value.items() if placeholders.is_variable(item)}
        if not same(value, found):
            part = _differing_key(value, found) or name
            return f"a topology file would give its {quoted(part)} another value or type"
    return None


def _differing_key(left: Any, right: Any) -> str | None:
    if not (isinstance(left, dict) and isinstance(right, dict)):
        return None
    keys: list[str] = [*left, *right]
    return next(key for key in keys if key not in left or key not in right or not same(left[key], right[key]))


def _note_faults(inventory: Inventory, faults: Mapping[Key, str]) -> None:
    for key, fault in faults.items():
        inventory.note(inventory.resources[key], f"is not carried over exactly: {fault}.", "Check it.")
    for binding in bindings_without_destination(inventory):
        kind, name = binding["destination_type"], quoted(binding["destination"])
        predicate = f"leads to the {kind} {name}, which is not declared, so it counts as an expected route."
        inventory.note(binding, predicate, f"Declare the {kind} with this binding, or remove it.")


def as_files(written: WrittenTopology, remarks: Iterable[str] = ()) -> dict[str, str]:
    """Texts by file name."""
    rest = Section(written.layout.tree)
    vhosts = rest.pop("vhosts", {})
    files = {CLUSTER_FILE: written.header(remarks) + written.yaml(rest)}
    for label, body in vhosts.items():
        files[f"{_stem(label)}.yml"] = written.yaml({"vhosts": Section({label: body})})
    return files


def _stem(vhost: str) -> str:
    """It depends on no other vhost, and is unique also where the file system ignores case."""
    if vhost == "/":
        return "_default"
    stem = re.sub("[^a-z0-9._-]+", "-", vhost.lower())[:_LONGEST_STEM].strip("._-")
    if stem == vhost and not _WINDOWS_DEVICE.fullmatch(stem):
        return stem
    return f"{stem.replace('.', '-') or 'vhost'}+{hashlib.sha256(vhost.encode()).hexdigest()[:8]}"
