"""`migrate`."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from rabbit_setup._management.options import BrokerOptions, from_environment, header_settings
from rabbit_setup._model.connection import ConnectionSettings
from rabbit_setup._model.errors import BrokerError, RefusedError, UsageError
from rabbit_setup._model.secret import redact
from rabbit_setup._terminal.file_options import FileOptions
from rabbit_setup._terminal.options import MessageHazard, TextOrJson, Yes
from rabbit_setup._terminal.output import EXIT_PARTLY_APPLIED, confirm, print_json, say
from rabbit_setup._terminal.progress import progress_bar

if TYPE_CHECKING:
    from rabbit_setup._management.session import Session

_FROM_ENVIRONMENT = ("url", "password", "token", "token_command", "amqp_url")
_FILES = ("ca_file", "cert_file", "key_file")


@dataclass(frozen=True, repr=False)
class OldBrokerOptions:
    from_url: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="URL",
            help="The old management API. Or RABBIT_SETUP_FROM_URL, and RABBIT_SETUP_FROM_PASSWORD.",
        ),
    ] = None
    from_amqp_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Its AMQP, if not on the same host. Or RABBIT_SETUP_FROM_AMQP_URL."),
    ] = None
    from_vhost: Annotated[str | None, typer.Option(metavar="NAME", help="The vhost's name there.")] = None
    from_ca_file: Annotated[str | None, typer.Option(metavar="FILE", help="Its private CA.")] = None
    from_cert_file: Annotated[
        str | None, typer.Option(metavar="FILE", help="A client certificate for it.")
    ] = None
    from_key_file: Annotated[
        str | None, typer.Option(metavar="FILE", help="The key of that certificate.")
    ] = None

    def settings(self) -> dict[str, str]:
        """By the file's keys. Nothing comes from the new side, whose login must not go to the old."""
        given = {key: getattr(self, f"from_{key}") for key in ("url", "amqp_url", *_FILES)}
        flags = {key: value for key, value in given.items() if value}
        settings = from_environment("RABBIT_SETUP_FROM_", _FROM_ENVIRONMENT, flags) | flags
        if "url" not in settings:
            raise UsageError("Give the old broker's management URL with --from, or in RABBIT_SETUP_FROM_URL.")
        return settings | header_settings(os.environ.get("RABBIT_SETUP_FROM_HTTP_HEADERS", "").splitlines())


def command(
    files: FileOptions,
    source: OldBrokerOptions,
    broker: BrokerOptions,
    queue: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Only these queues, each with its retry and error queues."),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Go on until the old side has no client and no message.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and count, and move nothing.")] = False,
    allow: Annotated[
        list[MessageHazard] | None,
        typer.Option(
            help="Accept a shorter TTL on the new side or a low delivery limit on the old; or altered copies."
        ),
    ] = None,
    yes: Yes = False,
    output_format: TextOrJson = "text",
) -> int:
    """Move messages in from an old broker or another vhost.

    The files name the queues and the new broker. Apply them there first.

    Example: rabbit-setup migrate --from https://deploy@old.example.com --dry-run
    # See what would move

    Example: rabbit-setup migrate rabbit-setup/ --from https://deploy@old.example.com --follow
    # Keep moving while the applications switch over
    """
    from rabbit_setup._transfers.migrate.carrying import Carrying
    from rabbit_setup._transfers.migrate.output import preview_text, report_json, result_text
    from rabbit_setup._transfers.migrate.run import Migration
    from rabbit_setup._transfers.migrate.survey import MigrationScope

    # It runs for hours under a supervisor, and must say what is left when it is stopped.
    with suppress(ValueError):  # not on the main thread
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    settings, is_json = source.settings(), output_format == "json"
    selection = MigrationScope(files.load(), source.from_vhost, queue or ())
    with broker.sessions(selection.declared.connections) as sessions:
        (new,) = sessions.values()
        with (
            _old_session(settings, new) as old,
            progress_bar() as bar,
            Carrying(
                old,
                new,
                bar,
                may_lose=MessageHazard.LOSES in (allow or ()),
                may_alter=MessageHazard.ALTERS in (allow or ()),
            ) as carrying,
        ):
            migration = Migration(old, new, selection, carrying, _tell)
            preview, obstacles = migration.preview(follows=follow)
            if not is_json:
                print(preview_text(preview), flush=True)
            elif not dry_run:
                say(preview_text(preview))
            if obstacles:
                raise RefusedError("\n".join([*obstacles, "Nothing was moved."]))
            if dry_run:
                if is_json:
                    print_json(report_json(preview, is_preview=True))
                return 0
            places = f"from {old.client.target.url} to {new.client.target.url}"
            if not yes and not confirm(f"Move the messages {places}?"):
                raise RefusedError("Nothing was moved.")
            try:
                migration.follow() if follow else migration.move()
            except KeyboardInterrupt:
                say("Stopped. Run it again to move the rest.")
            except BrokerError as error:
                _tell(f"error: {error}\nRun it again to move the rest.")
            result = migration.result()
    if is_json:
        print_json(report_json(result, is_preview=False))
    else:
        print(f"\n{result_text(result)}")
    return 0 if all(queue.is_done for queue in result.queues) else EXIT_PARTLY_APPLIED


def _old_session(settings: dict[str, str], new: "Session") -> "Session":
    from rabbit_setup._management.session import Session
    from rabbit_setup._management.target import resolve

    try:
        return Session(resolve(ConnectionSettings(), settings, new.client.target.timeout), "old")
    except UsageError as error:
        raise UsageError(f"--from: {error}") from None


def _tell(news: str) -> None:
    say(redact(news))
