"""What the user docs show is public. Record each addition. A removal also needs an entry in CHANGELOG.md.

To record: python -m tests.cli.test_public_surface > tests/fixtures/public-surface.txt
"""

import dataclasses
import inspect
import re
import typing

import typer

import rabbit_setup
from rabbit_setup._audit.report import CAN_BECOME_QUORUM
from rabbit_setup._cli import build_app
from rabbit_setup._lint.registry import registered
from rabbit_setup._lint.rules import all_rules
from tests.support.commands import ROOT
from tests.support.project import command_process

REFERENCE = ROOT / "docs/reference"
RECORD = ROOT / "tests/fixtures/public-surface.txt"


def signature(function):
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    shown = [p.replace(default=...) if " at 0x" in repr(p.default) else p for p in parameters]
    text = str(inspect.Signature([p for p in shown if p.name not in ("self", "cls")]))
    if "**options" in text:
        (options,) = typing.get_args(function.__annotations__["options"])
        text = text.replace("**options", f"*, {', '.join(sorted(options.__annotations__))}")
    return text


def names():
    reference = (REFERENCE / "python.md").read_text()
    for name in rabbit_setup.__all__:
        value = getattr(rabbit_setup, name)
        if not inspect.isclass(value):
            yield f"{name}{signature(value)}"
            continue
        bases = [base.__name__ for base in value.__mro__[1:] if issubclass(base, Exception)]
        has_constructor = f"\n`{name}(" in reference  # users get the others from us
        yield f"class {name}{signature(value.__init__) if has_constructor else ''} {' '.join(bases)}".strip()
        fields = (
            [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        )
        ours = [base for base in value.__mro__ if base.__module__.startswith("rabbit_setup")]
        for member in sorted({*fields, *(member for base in ours for member in vars(base))}):
            found = getattr(value, member, None)
            if not member.startswith("_"):
                yield f"  .{member}{signature(found) if inspect.isroutine(found) else ''}"


def flag(parameter):
    choices = parameter.type_descriptor.choices
    return "/".join(parameter.opts) + (f" {'|'.join(map(str, choices))}" if choices else "")


def commands(group, path):
    flags = map(flag, group.params)
    yield f"{path}: {', '.join(sorted(flags))}"
    for name, child in getattr(group, "commands", {}).items():
        yield from commands(child, f"{path} {name}")


def surface():
    root = typer.main.get_command(build_app())
    of_audit = sorted([CAN_BECOME_QUORUM, *(rule.id for rule in registered(needs_broker=True))])
    rules = [*(f"rule {id}" for id in all_rules()), *(f"audit rule {id}" for id in of_audit)]
    return "\n".join([*names(), *commands(root, "rabbit-setup"), *rules]) + "\n"


def test_names_signatures_commands_flags_and_rules_are_as_recorded():
    assert surface().splitlines() == RECORD.read_text().splitlines()


def test_all_that_is_recorded_is_shown_in_the_reference():
    word = re.compile(r"[\w-]+")
    shown = {found for page in REFERENCE.glob("*.md") for found in word.findall(page.read_text())}
    # The record spells a default that is a function so.
    assert set(word.findall(RECORD.read_text())) - shown - {"Ellipsis"} == set()


def test_every_public_error_derives_from_one():
    errors = [name for name in rabbit_setup.__all__ if name.endswith("Error")]

    assert [
        name for name in errors if not issubclass(getattr(rabbit_setup, name), rabbit_setup.RabbitSetupError)
    ] == []


def test_wrong_usage_exits_64_and_not_2():
    assert [
        command_process(*words).code for words in (["plan", "--bogus"], ["bogus"], ["plan", "--format", "x"])
    ] == [64] * 3


if __name__ == "__main__":
    print(surface(), end="")
