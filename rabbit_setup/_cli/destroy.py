"""`destroy`."""

from typing import Annotated

import typer

from rabbit_setup._cli.brokers import BrokerOptions
from rabbit_setup._cli.changes import ConsentOptions, show_and_apply
from rabbit_setup._cli.files import FileOptions
from rabbit_setup._cli.options import with_option_groups
from rabbit_setup._cli.progress import progress_bar
from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.text import closest, quoted


@with_option_groups
def command(
    files: FileOptions,
    consent: ConsentOptions,
    broker: BrokerOptions,
    only: Annotated[
        list[str] | None, typer.Option(metavar="ADDRESS", help="Delete only this declared object.")
    ] = None,
) -> int:
    """Delete what the files declare. A vhost that holds anything else stays.

    Example: rabbit-setup destroy --only queue/media/thumbnails --allow interrupts-publishers
    """
    from rabbit_setup._api.planning import Goal, make_plan
    from rabbit_setup._plan.consent import Consent

    Consent(consent.allow or ())
    declared = files.load()
    chosen = set()
    for address in only or ():
        found = [key for key in declared.resources if key.is_at(address)]
        if len(found) > 1:
            raise UsageError(
                f"{quoted(address)} is on several connections. Write {found[0].address(True)} for one."
            )
        if not found:
            near = closest(address, (key.address() for key in declared.resources))
            cure = (
                f"Did you mean {near}?"
                if near
                else "An address is kind/vhost/name, such as queue/%2F/orders."
            )
            raise UsageError(f"The files declare nothing at {quoted(address)}. {cure}")
        if declared.resources[found[0]].generated_by:
            cure = "Remove the shorthand that asks for it, or destroy the queue that it serves."
            raise UsageError(f"{quoted(address)} is generated. {cure}")
        chosen.add(found[0])
    with broker.sessions(declared.connections) as sessions:
        with progress_bar() as report:
            changeset = make_plan(declared, sessions, Goal(destroy=True, only=chosen or None), report)
        return show_and_apply(changeset, sessions, declared.sources, consent)
