"""Whether the broker takes a value for a setting that it knows."""

from rabbit_setup._kinds.settings import Setting
from rabbit_setup._model.text import did_you_mean, listed

_PYTHON_TYPES = {"duration": int, "size": int, "integer": int, "flag": bool, "text": str, "age": str}


def cure_for(value: object, setting: Setting) -> str | None:
    """None if the value is fine."""
    if setting.type == "any":
        return None
    if type(value) is not _PYTHON_TYPES[setting.type]:
        return f"Write a single {setting.type} value."
    if isinstance(value, str) and setting.choices and value not in setting.choices:
        return did_you_mean(value, setting.choices, f"Write one of {listed(setting.choices)}.")
    if isinstance(value, str) and setting.type == "age" and not value[:-1].strip("0"):
        return "Write an age above zero."
    if isinstance(value, int) and setting.minimum is not None and value < setting.minimum:
        return f"Write at least {setting.minimum}."
    if isinstance(value, int) and setting.maximum is not None and value > setting.maximum:
        return f"Write at most {setting.maximum}."
    return None
