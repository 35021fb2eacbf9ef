"""Fuzz the converters. Any input must convert or be refused, and a conversion with no note must load.

    pip install atheris
    mkdir corpus && cp tests/convert/fixtures/* corpus/
    python benchmarks/fuzz/converters.py corpus -max_total_time=180

Most changes of bytes only break the syntax, so every other input has a value of its tree changed instead.
"""

import json
import random
import sys

import atheris
import yaml

with atheris.instrument_imports(include=["rabbit_setup"]):
    from rabbit_setup import TopologyError
    from rabbit_setup._convert.any_file import parse_any
    from rabbit_setup._convert.boot_file import check_bootable, definitions_text
    from rabbit_setup._convert.conversion import convert, parse_sources
    from rabbit_setup._convert.export_writer import as_files
    from rabbit_setup._files.problems import Problems
    from rabbit_setup._files.topology import load_sources
    from rabbit_setup._model.diagnostic import has_errors
    from rabbit_setup._model.topology import Source

ODD_VALUES = [
    *(None, True, 0, -1, 1.5, 1e300, 2**70, [], {}, [[]], [None], {"": None}, {"a": {"b": []}}, ["a", 1]),
    *("", " ", ".", "undefined", "${x}", "a\nb", "\0", "é~%41", "x" * 300, "amq.topic", "amqp://u:p@h"),
]


def one_input(data):
    sources = {"input": Source(data)}
    declared = load_sources(sources, parser=parse_any)
    if not has_errors([*declared.diagnostics, *check_bootable(declared, with_secrets=True)]):
        json.loads(definitions_text(declared))
    try:
        written = convert(parse_sources(sources, Problems()))
    except TopologyError:
        return
    files = as_files(written)
    for text in files.values():
        yaml.load(text, yaml.CSafeLoader)
    loaded = load_sources({name: Source(text.encode()) for name, text in files.items()})
    assert written.notes or not has_errors(loaded.diagnostics), loaded.diagnostics


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def mutate(data, max_size, seed):
    chance = random.Random(seed)
    if chance.random() < 0.5:
        return atheris.Mutate(data, max_size)
    try:
        documents = json.loads(json.dumps(list(yaml.load_all(data, yaml.CSafeLoader))))
        (holder, key), (other, other_key) = chance.choices(list(places(documents)), k=2)
        value = json.loads(json.dumps(chance.choice([other[other_key], chance.choice(ODD_VALUES)])))
        is_new_key = isinstance(holder, dict) and chance.random() < 0.3
        holder[str(other_key) if is_new_key else key] = value
    except (yaml.YAMLError, ValueError, TypeError, IndexError, RecursionError):
        return atheris.Mutate(data, max_size)
    return "\n---\n".join(map(json.dumps, documents)).encode()[:max_size]


if __name__ == "__main__":
    atheris.Setup([*sys.argv, "-max_len=8000"], one_input, custom_mutator=mutate)
    atheris.Fuzz()
