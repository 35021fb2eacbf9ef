"""The `init` command, and the starter file that it writes."""

from pathlib import Path
from typing import Annotated

import typer

from rabbit_setup._model.errors import RefusedError
from rabbit_setup._model.schemas import schema_file

_SCHEMA_NAME = ".rabbit-setup.schema.json"
_STARTER = f"""\
# yaml-language-server: $schema={_SCHEMA_NAME}
# Check it:   rabbit-setup lint
# Try it:     rabbit-setup apply --sandbox
rabbitmq: "4.2"            # the version that lint assumes

# Without this, the broker is guest on 127.0.0.1:15672. --url replaces it.
# connections:
#   default: {{url: "https://mq.example.com", user: deploy, password: "${{MQ_PASSWORD}}"}}

vhosts:
  app:
    default_queue_type: quorum
    owns: all              # --prune may delete whatever is not declared here
    unroutable: true       # a key that no binding matches is kept, not dropped

    exchanges:
      events: {{type: topic}}

    queues:
      emails:
        bindings:
          - {{exchange: events, routing_key: "user.*"}}
        retry: [1s, 5s, 30s]   # four deliveries, then emails.error

    routes:                # keys that your applications publish; lint checks where they go
      - {{exchange: events, routing_key: user.registered, reaches: [emails]}}

    # A user that may consume this queue and publish to this exchange, and nothing else:
    # permissions:
    #   mailer: {{consume: [emails], publish: [events]}}

# users:
#   mailer: {{password: "${{MAILER_PASSWORD}}"}}
"""


def command(
    path: Annotated[Path, typer.Argument(help="The file to write, or a folder for it.")] = Path(
        "rabbit-setup.yml"
    ),
) -> None:
    """Write a starter file, and the schema for editors.

    Example: rabbit-setup init  # Write rabbit-setup.yml here

    Example: rabbit-setup init rabbit-setup/shop.yml  # Start a folder of files
    """
    if path.is_dir() or not path.suffix:
        path /= "rabbit-setup.yml"
    if path.exists():
        raise RefusedError(f"{path} exists, and is left as it is. Name another file.")
    if path == Path("rabbit-setup.yml") and (
        Path("rabbit-setup").is_dir() or Path("rabbit-setup.yaml").exists()
    ):
        raise RefusedError(
            f"Commands would read {path} in place of the files that are here. Name another file."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(_STARTER)
    path.with_name(_SCHEMA_NAME).write_bytes(schema_file("topology").read_bytes())
    named = "" if path == Path("rabbit-setup.yml") else f" {path}"
    print(f"Wrote {path} and {_SCHEMA_NAME}. Next: rabbit-setup apply{named} --sandbox")
