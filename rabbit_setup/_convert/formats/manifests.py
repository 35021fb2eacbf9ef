"""Kubernetes manifests: which there are, the cluster that each is for, and the Secrets among them."""

import base64
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rabbit_setup._convert.formats.fields import Fields, UnreadableError, entry_or_note
from rabbit_setup._files.parse import Node
from rabbit_setup._files.problems import Problems
from rabbit_setup._model.located import LocatedMap, Span


@dataclass(frozen=True, eq=False)
class Manifest:
    group: str
    kind: str
    namespace: str
    name: str
    body: Fields

    def secret_value(self, key: str) -> str | None:
        """Of a Secret."""
        plain, encoded = self.body.child("stringData"), self.body.child("data")
        if plain.has(key) or not encoded.has(key):
            return plain.text(key) if plain.has(key) else None
        try:
            return base64.b64decode(encoded.text(key)).decode()
        except ValueError:
            raise UnreadableError(
                encoded.at(key), "This is not text in base64.", "Encode it again."
            ) from None

    def cluster(self) -> str:
        """Of one of the operator's resources."""
        reference = self.body.child("spec").child("rabbitmqClusterReference")
        name = reference.text("name", "") or reference.child("connectionSecret").text("name", "")
        return ".".join(filter(None, (reference.text("namespace", self.namespace), name))) if name else ""


def is_manifest(root: Node) -> bool:
    return isinstance(root, LocatedMap) and "apiVersion" in root and "kind" in root


def open_manifests(documents: Iterable[tuple[Node, Span]], notes: Problems) -> Iterator[Manifest]:
    """Also those in a List, which is what `kubectl get` prints."""
    for node, span in documents:
        with entry_or_note(notes):
            body = Fields(node, span, notes)
            kind, metadata = body.text("kind"), body.child("metadata")
            if kind.endswith("List"):
                yield from open_manifests(body.items("items"), notes)
            else:
                group = body.text("apiVersion").rpartition("/")[0]
                yield Manifest(group, kind, metadata.text("namespace", ""), metadata.text("name", ""), body)
