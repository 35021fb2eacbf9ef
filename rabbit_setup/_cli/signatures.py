"""Give a command's function the signature that typer reads: its groups of options, and `--verbose`."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from copy import copy
from dataclasses import is_dataclass
from typing import Annotated, Any

import typer

from rabbit_setup._cli.topology_files import TopologyFiles
from rabbit_setup._model.secret import redact
from rabbit_setup._terminal.file_options import FileOptions

_VERBOSE = inspect.Parameter(
    "verbose",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[
        bool, typer.Option("--verbose", help="Log each request, step and wait to standard error.")
    ],
)


def as_command(function: Callable[..., Any]) -> Callable[..., Any]:
    """A parameter whose type is a dataclass, such as BrokerOptions, stands for an option for each field."""
    own = inspect.signature(function).parameters.values()
    groups: dict[str, Any] = {
        p.name: TopologyFiles if p.annotation is FileOptions else p.annotation
        for p in own
        if is_dataclass(p.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(function)
    def command(verbose: bool, **values: Any) -> Any:
        built = {name: groups[name](**{m: values.pop(m) for m in names}) for name, names in members.items()}
        with _logging() if verbose else nullcontext():
            return function(**built, **values)

    flat = [p for p in own if p.name not in groups]
    flat += [*(p for group in members.values() for p in group.values()), _VERBOSE]
    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    command.__signature__ = signature  # type: ignore[attr-defined]
    command.__annotations__ = {p.name: p.annotation for p in flat}
    return command


def as_commands(group: typer.Typer) -> typer.Typer:
    """A copy, since the application may be built again. A group with a callback is itself a command."""
    group = copy(group)
    group.registered_commands = list(map(copy, group.registered_commands))
    group.registered_callback = copy(group.registered_callback)
    for info in (*group.registered_commands, group.registered_callback):
        if info and info.callback:
            info.callback = as_command(info.callback)
    return group


@contextmanager
def _logging() -> Iterator[None]:
    """Only our own logger is turned up: those of pika and httpx would show frames and headers."""
    import logging

    class Redacting(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return redact(super().format(record))

    log, handler = logging.getLogger("rabbit_setup"), logging.StreamHandler()
    handler.setFormatter(Redacting("%(asctime)s %(levelname)s %(message)s"))
    level, propagates = log.level, log.propagate
    log.setLevel(logging.DEBUG)
    log.addHandler(handler)
    log.propagate = False  # `work` gives the root logger a handler, which would print each line again
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagates
