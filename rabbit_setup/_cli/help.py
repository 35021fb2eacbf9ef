"""The layout of `--help`. Only a run that shows it imports this module."""

import re
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rabbit_setup._cli.commands import COMMAND_GROUPS
from rabbit_setup._model import plan

Rows = list[tuple[str, str]]

# A command gets a heading if it has all of these flags, since one alone may mean something else there.
_OPTION_GROUPS = {
    "Which messages": "--queue --exception --type --routing-key --id --correlation-id --header --body "
    "--older-than --newer-than",
    "The message": "--json --envelope --header --type --message-id",
    "When a handler fails": "--retry-on --stop-on --max-attempts --park-to --handler-timeout",
    "When to exit": "--max-messages --time-limit --memory-limit --idle-timeout",
    "Monitoring": "--metrics-port --metrics-host --health-port --health-host --tracing",
    "Risky changes": "--allow --allow-file --allow-since",
    "Topology files": "--overlay --var --var-file --connection --vhost",
    "The old broker": "--from --from-amqp-url --from-vhost --from-ca-file --from-cert-file --from-key-file",
    "The broker": "--sandbox --url --host --port --amqp-url --timeout",
    "Login and TLS": "--user --password --token --token-command --http-header "
    "--ca-file --cert-file --key-file",
}
_HAZARDS = {
    plan.MOVES_MESSAGES: "A queue is replaced or renamed. Its messages are kept, but some may arrive twice "
    "or out of order.",
    plan.LOSES_MESSAGES: "Messages may be lost, as when a queue that holds some is deleted.",
    plan.ALTERS_MESSAGES: "Messages published over AMQP 1.0 or MQTT 5 lose some fields as they are moved.",
    plan.DROPS_CONSUMERS: "A queue is deleted that may have consumers.",
    plan.INTERRUPTS_CONSUMERS: "A queue is replaced under its consumers, which must subscribe again. "
    "Without this, they must leave first.",
    plan.INTERRUPTS_PUBLISHERS: "Publishing may fail, or a routing key may no longer reach its queue.",
    plan.BREAKS_REDECLARE: "The broker will refuse what an application declares.",
    plan.REVOKES_ACCESS: "A user is deleted, or loses a tag or a permission.",
    plan.MASS_DELETE: "Many queues would be deleted at once, as if a file were missing.",
}
# By command, the options whose own help says what giving them several times means.
_EXPLAIN_OWN_REPEATS = {"publish": ["--amqp-url"], "drain": ["--amqp-url"], "work": ["--amqp-url", "--queue"]}
_EXAMPLE = "Example: "
_WIDEST_PAGE = 100
_WIDEST_TERM = 26


def help_page(command: Any, context: Any) -> str:
    """A docstring's paragraph `Example: COMMAND  # what it does` is shown as an example."""
    width = max(50, min(shutil.get_terminal_size().columns, _WIDEST_PAGE) - 1)
    paragraphs = _paragraphs(command)
    tables = [
        *_commands(getattr(command, "commands", {}), is_root=context.parent is None),
        *parameter_tables(command, context),
    ]
    blocks = [
        usage_line(command, context),
        *(_wrapped(text, width) for text in paragraphs if not text.startswith(_EXAMPLE)),
        "\n".join(["Examples:", *_examples(paragraphs)]),
        *("\n".join([f"{heading}:", *_table(rows, width)]) for heading, rows in tables if rows),
    ]
    if getattr(command, "commands", None):
        blocks.append(f"For a command's options and examples: {context.command_path} COMMAND --help")
    return "\n\n".join(blocks)


def usage_line(command: Any, context: Any) -> str:
    usage = [context.command_path, "[OPTIONS]", *map(_argument_name, _shown(command, context, "argument"))]
    return " ".join(["Usage:", *usage, getattr(command, "subcommand_metavar", "")]).rstrip()


def parameter_tables(command: Any, context: Any) -> Iterator[tuple[str, Rows]]:
    arguments = _shown(command, context, "argument")
    yield "Arguments", [(_argument_name(each), _meaning(each, command.name)) for each in arguments]
    yield from _options({each.opts[0]: each for each in _shown(command, context, "option")}, command.name)


def _shown(command: Any, context: Any, kind: str) -> list[Any]:
    return [each for each in command.get_params(context) if each.param_type_name == kind and not each.hidden]


def _paragraphs(command: Any) -> list[str]:
    return [" ".join(paragraph.split()) for paragraph in command.help.split("\n\n")]


def _examples(paragraphs: Iterable[str]) -> Iterator[str]:
    """Never wrapped, so that each can be pasted."""
    for paragraph in paragraphs:
        if paragraph.startswith(_EXAMPLE):
            line, _, purpose = paragraph.removeprefix(_EXAMPLE).partition(" # ")
            if purpose:
                yield f"  # {purpose}"
            yield f"  {line}"


def _commands(commands: Mapping[str, Any], *, is_root: bool) -> Iterator[tuple[str, Rows]]:
    groups: Mapping[str, Iterable[str]] = COMMAND_GROUPS if is_root else {"Commands": commands}
    for heading, names in groups.items():
        yield heading, [(name, re.split(r"(?<=\.) ", _paragraphs(commands[name])[0])[0]) for name in names]


def _options(options: Mapping[str, Any], command: str) -> Iterator[tuple[str, Rows]]:
    groups = {
        name: text.split() for name, text in _OPTION_GROUPS.items() if {*text.split()} <= options.keys()
    }
    own = [flag for flag in options if not any(flag in flags for flags in groups.values())]
    for heading, flags in {"Options": own, **groups}.items():
        yield heading, [(_option_name(options[flag]), _meaning(options[flag], command)) for flag in flags]
        if "--allow-file" in flags:
            yield "Hazards, for --allow", list(_HAZARDS.items())


def _argument_name(argument: Any) -> str:
    name = (argument.metavar or argument.name.upper()).strip("[].")
    more = "" if argument.nargs == 1 else "..."
    return f"{name}{more}" if argument.required else f"[{name}]{more}"


def _option_name(option: Any) -> str:
    flags = ", ".join(sorted(option.opts, key=len))
    value = option.metavar or "|".join(option.type_descriptor.choices or ["VALUE"])
    return flags if option.is_flag else f"{flags} {value}"


def _meaning(parameter: Any, command: str) -> str:
    notes = {
        "Required.": parameter.required and parameter.param_type_name == "option",
        "Repeatable.": parameter.multiple and parameter.opts[0] not in _EXPLAIN_OWN_REPEATS.get(command, ()),
        f"Default: {parameter.default}.": parameter.default,
    }
    return " ".join([parameter.help, *(note for note, applies in notes.items() if applies)])


def _table(rows: Rows, width: int) -> Iterator[str]:
    column = max((len(term) for term, _ in rows if len(term) <= _WIDEST_TERM), default=0) + 4
    for term, meaning in rows:
        text = _wrapped(meaning, width, " " * column)
        yield f"  {term}\n{text}" if len(term) > _WIDEST_TERM else f"  {term}{text[len(term) + 2 :]}"


def _wrapped(text: str, width: int, indent: str = "") -> str:
    """A flag or a file's name is not broken at its hyphen."""
    lines = textwrap.wrap(text, width - len(indent), break_on_hyphens=False, break_long_words=False)
    return "\n".join(indent + line for line in lines)
