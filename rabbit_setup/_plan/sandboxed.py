"""Keep a sandbox from draining real brokers."""

from urllib.parse import urlsplit

from rabbit_setup._kinds.parameter import PLUGIN_OF_COMPONENT
from rabbit_setup._model.resource import Key, Resources, secrets_in, split_name


def outside_links(resources: Resources, amqp_ports: frozenset[int]) -> dict[Key, str]:
    """The shovels and federation upstreams with a URI that is not known to lead into the sandbox."""
    return {
        key: "it points outside the sandbox"
        for key, resource in resources.items()
        if key.kind == "parameter"
        and split_name(key.name)[0] in PLUGIN_OF_COMPONENT
        and not all(_is_inside(s.value, amqp_ports) for s in secrets_in(resource.attributes) if s.is_uri)
    }


def _is_inside(uri: str | None, ports: frozenset[int]) -> bool:
    try:
        parts = urlsplit(uri or "")
        host, port = parts.hostname, parts.port
    except ValueError:
        return False
    if parts.scheme != "amqp" or "@" in parts.path + parts.query + parts.fragment:
        return False
    # A URI with no host at all means the broker itself.
    return (host, port) == (None, None) or (host in ("127.0.0.1", "localhost") and port in ports)
