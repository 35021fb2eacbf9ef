"""The difference between one wanted object and the live one."""

from collections.abc import Iterator
from typing import Any

from rabbit_setup._kinds import KINDS, is_current
from rabbit_setup._model.plan import Action, Field, Step
from rabbit_setup._model.resource import Attributes, Key, Resource, Resources, canonical, same


def must_delete_first(replacement: Step) -> bool:
    """False once a half-done replacement is past deleting the old object."""
    old = replacement.before
    return old is not None and not old.is_absent and not is_current(replacement.resource, old)


def step_for(wanted: Resource, live: Resource | None) -> Step | None:
    """None if nothing needs writing."""
    kind = KINDS[wanted.key.kind]
    shorthand = wanted.origin.shorthand if wanted.origin else ""
    if live is None:
        shown = {
            k: v for k, v in wanted.attributes.items() if k not in kind.defaults or v != kind.defaults[k]
        }
        fields = tuple(Field(path, None, value) for path, value in _leaves(shown))
        return Step(
            "create", wanted.key, None, wanted, fields, part_of=wanted.generated_by, shorthand=shorthand
        )
    before, after = kind.comparable(wanted, live)
    if same(before, after):
        return None
    fields = tuple(
        Field(path, _at(before, path), _at(after, path), kind.is_immutable)
        for path in _changed_paths(before, after)
    )
    action: Action = "replace" if kind.is_immutable else "update"
    return Step(action, wanted.key, live, wanted, fields, part_of=wanted.generated_by, shorthand=shorthand)


def compare(wanted: Resources, live: Resources) -> list[Step]:
    """The creates, updates and replacements. What to delete is a question of scope."""
    return [step for key, resource in wanted.items() if (step := step_for(resource, live.get(key)))]


def deletion(live: Resource, part_of: Key | None = None, shorthand: str = "") -> Step:
    return Step("delete", live.key, live, None, part_of=part_of, shorthand=shorthand)


def _leaves(attributes: Attributes, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in attributes.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, (*path, name))
        else:
            yield (*path, name), value


def _opaque(value: Any) -> Any:
    """Each leaf as one exact text, so that deepdiff neither equates 1 with True nor looks inside a Secret."""
    if isinstance(value, dict):
        return {key: _opaque(item) for key, item in value.items()}
    return canonical(value)


def _changed_paths(before: Attributes, after: Attributes) -> list[tuple[str, ...]]:
    from deepdiff import DeepDiff

    sides = _opaque(dict(before)), _opaque(dict(after))
    tree = DeepDiff(*sides, view="tree", threshold_to_diff_deeper=0, ignore_private_variables=False)
    return sorted(tuple(level.path(output_format="list")) for levels in tree.values() for level in levels)


def _at(value: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        value = value.get(name)
    return value
