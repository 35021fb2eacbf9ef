"""The state of the shovels and upstreams that the files declare."""

from collections.abc import Mapping
from typing import Any

from rabbit_setup._kinds import KINDS
from rabbit_setup._kinds.parameter import UPSTREAM_SET
from rabbit_setup._management.links import read_links
from rabbit_setup._management.session import Session
from rabbit_setup._model.links import Link
from rabbit_setup._model.resource import join_name
from rabbit_setup._model.topology import Declared
from rabbit_setup._routing.policies import Policies

_NO_LINK = "it has no link, though the files federate from it"


def declared_links(session: Session, declared: Declared) -> list[Link]:
    links = read_links(session, (key for key in declared.resources if key.connection == session.connection))
    policies = Policies(list(declared.of_kind("policy")), session.cluster.version)

    def is_expected(upstream: Link) -> bool:
        here = (r for key, r in declared.resources.items() if key.vhost_key == upstream.key.vhost_key)
        winners = {policies.winner(r, "policy") for r in here if KINDS[r.key.kind].is_destination}
        return any(_names(policy["definition"], upstream, declared) for policy in winners if policy)

    return [
        Link(link.key, "down", _NO_LINK) if link.state == "unused" and is_expected(link) else link
        for link in links
    ]


def _names(definition: Mapping[str, Any], upstream: Link, declared: Declared) -> bool:
    if (name := definition.get(UPSTREAM_SET)) is None:
        return definition.get("federation-upstream") == upstream.name
    members = declared.resources.get(upstream.key.sibling("parameter", join_name(UPSTREAM_SET, str(name))))
    return name == "all" or any(
        isinstance(member, dict) and member.get("upstream") == upstream.name
        for member in (members["value"] if members else ())
    )
