import textwrap

import pytest

from rabbit_setup import TopologyError, load


class Files:
    """Loads texts as files, and gives the attributes of each object by `kind/name`."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return path

    def topology(self, *texts, overlay=None, **variables):
        paths = [self.write(f"{number}.yml", text) for number, text in enumerate(texts)]
        overlays = [self.write("overlay.yml", overlay)] if overlay else []
        return load(*paths, overlays=overlays, variables=variables)

    def objects(self, *texts, **options):
        resources = self.topology(*texts, **options)._declared.resources
        return {f"{key.kind}/{key.name}": resource.attributes for key, resource in resources.items()}

    def queue(self, body, **options):
        return self.objects(f"vhosts:\n  v:\n    queues:\n      q: {body}\n", **options)["queue/q"]

    def errors(self, *texts, **options):
        with pytest.raises(TopologyError) as caught:
            self.topology(*texts, **options)
        return [found for found in caught.value.diagnostics if found.severity == "error"]

    def error(self, *texts, **options):
        (only,) = self.errors(*texts, **options)
        return only


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)
