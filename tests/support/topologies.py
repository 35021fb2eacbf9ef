"""Topologies from text or data, with no file, and a blunt way to put them on a broker."""

import json
from textwrap import dedent

from rabbit_setup._files.topology import load_sources
from rabbit_setup._kinds import KINDS
from rabbit_setup._model.resource import Resource, canonical
from rabbit_setup._model.topology import Source


def declared(document):
    text = dedent(document) if isinstance(document, str) else json.dumps(document, indent=1)
    return load_sources({"rabbit-setup.yml": Source(text.encode())})


def in_vhost(name="v", **sections):
    return declared({"vhosts": {name: sections}})


def as_live(topology):
    """Its resources as a broker would list them: with no origin."""
    return {key: Resource(key, resource.attributes) for key, resource in topology.resources.items()}


def send(broker, resources):
    """Write each object with no check at all. A refusal raises HTTPError."""
    for resource in sorted(resources, key=lambda resource: list(KINDS).index(resource.key.kind)):
        for request in KINDS[resource.key.kind].write(resource, None):
            broker.request(request.method, *request.path, body=json.loads(canonical(request.body)))
