"""`${NAME}` and `${NAME:-default}`, filled in after parsing so that a value cannot add structure."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import quote

from rabbit_setup._files.allowance import claim
from rabbit_setup._files.problems import BadValueError
from rabbit_setup._files.secrecy import MISPLACED_SECRET, Secrecy, is_named_like_a_secret, passwords_in
from rabbit_setup._model.inputs import Inputs, Use
from rabbit_setup._model.secret import MASK, Secret, redact, redact_uri
from rabbit_setup._model.text import closest

MAX_NESTING = 8
EXPANSION_BUDGET = 50_000_000
_CHARACTERS_PER_USE = 50

EACH, EACH_VHOST = "each", "each.vhost"
NAME = r"[A-Za-z_][\w.-]*"

_REFERENCE = re.compile(r"\$\$\{|\$\{(?:(?P<name>" + NAME + r")(?::-(?P<default>[^{}]*))?\})?")
_LOGIN = re.compile(r"[\w+.-]+://(?P<login>.*)@", re.DOTALL)
_STAND_IN = "\0"
_UNSET = "unset"
_MOST_URI_PIECES = 500


class _Piece(NamedTuple):
    value: str | None
    variable: str | None = None
    """Set if the value comes from outside the files, or from nowhere."""
    through: tuple[str, ...] = ()
    """Every variable that led to it, from the outermost."""


def escape(text: str) -> str:
    """Text that reads back as itself."""
    return text.replace("${", "$${")


def substitute(text: str, look_up: Callable[[str], str | None]) -> str:
    """Fill in the variables that `look_up` knows, and leave all else for later."""

    def filled(match: re.Match[str]) -> str:
        value = look_up(match["name"]) if match["name"] else None
        return match[0] if value is None else value

    return _REFERENCE.sub(filled, text)


def plain_values(of_files: Mapping[str, str]) -> dict[str, str]:
    """The values of variable files that count as given from outside: a secret among them is saved by name."""
    return {name: text for name, text in of_files.items() if "${" not in text}


class Variables:
    def __init__(
        self,
        given: Mapping[str, str],
        declared: Mapping[str, str] | None = None,
        of_files: Mapping[str, str] | None = None,
        inputs: Inputs | None = None,
        secrecy: Secrecy | None = None,
    ) -> None:
        self.inputs, self.secrecy = inputs or Inputs(), secrecy or Secrecy()
        of_files = of_files or {}
        plain = plain_values(of_files)
        self._given, self._of_files = {**plain, **given}, of_files
        self._declared = {**(declared or {}), **{n: text for n, text in of_files.items() if n not in plain}}
        self._names = [*self._declared, *plain]
        self._spent = 0

    def fill(self, text: str) -> str:
        if "${" not in text:
            return text
        pieces = list(self._pieces(text))
        for piece in pieces:
            self._show(piece)
            if piece.value is None and piece.variable:
                near = closest(piece.variable, self._names)
                cure = f"Set it under variables, in the environment or with --var {piece.variable}=…"
                help = f"Did you mean ${{{near}}}?" if near else cure
                if piece.variable in (EACH, EACH_VHOST):
                    help = "Use it directly, within a vhost, user, queue or exchange that has for_each."
                raise BadValueError(f"The variable {piece.variable} is not set.", help, "unset-variable")
        return "".join(piece.value or "" for piece in pieces)

    def secret(self, text: str) -> Secret:
        """An empty variable counts as unset: CI systems give that for a secret that they withhold."""
        pieces = self._secret_pieces(text)
        is_written = any(piece.value and not piece.variable for piece in pieces)
        self._note_password(pieces)
        return _secret(pieces, is_written=is_written)

    def deferred(self, text: str) -> Secret:
        """A value that is no secret, but may stay unset until it is needed."""
        pieces = self._secret_pieces(text)
        for piece in pieces:
            self._show(piece)
        return _secret(pieces, is_written=False)

    def peek(self, text: str) -> str:
        """To tell what kind of value it is. The result may hold secrets."""
        return "".join(piece.value or "" for piece in self._pieces(text)) if "${" in text else text

    def uri(self, text: str) -> Secret:
        pieces = self._secret_pieces(text)
        outline = "".join(_STAND_IN if piece.variable else piece.value or "" for piece in pieces)
        # If masking hides more than variables, part of the password is written in the file.
        is_written = _without(redact_uri(outline), MASK, _STAND_IN) != _without(outline, MASK, _STAND_IN)
        login = _LOGIN.match(outline)
        position = 0
        for index, (value, variable, through) in enumerate(pieces):
            if login and variable and value and login.start("login") <= position < login.end("login"):
                pieces[index] = _Piece(_encode_login(value), variable, through)
            position += 1 if variable else len(value or "")
        self._check_uri(pieces)
        return _secret(pieces, is_written=is_written, is_uri=True)

    def _check_uri(self, pieces: list[_Piece]) -> None:
        """All of a URI is printed but its password, so a secret may stand only there."""
        if len(pieces) > _MOST_URI_PIECES:
            raise BadValueError("This URI is made of too many variables.", "Use fewer.", "too-large")
        texts = [_UNSET if piece.value is None else piece.value for piece in pieces]
        whole, password = "".join(texts), []
        self.secrecy.passwords.update(passwords_in(whole))
        if "://" not in whole:
            return  # it prints as a whole secret
        for index, piece in enumerate(pieces):
            if not (piece.through and piece.value):
                continue
            before, after = "".join(texts[:index]), "".join(texts[index + 1 :])
            if _STAND_IN not in redact(redact_uri(before + piece.value + _STAND_IN + after)):
                password.append(piece)
            elif before or not (
                redact(redact_uri(piece.value)) != piece.value or piece.through[-1].endswith("URL")
            ):
                self._show(piece)
        self._note_password(password)

    def _note_password(self, pieces: list[_Piece]) -> None:
        """In `${STAGE}-${PASSWORD}`, the stage is no secret."""
        self.secrecy.passwords.add("".join(piece.value or "" for piece in pieces))
        names = {piece.through[-1] for piece in pieces if piece.through}
        secret = set(filter(is_named_like_a_secret, names)) or names
        self.secrecy.names |= secret
        self.secrecy.passwords.update(p.value for p in pieces if p.value and p.variable in secret)

    def _show(self, piece: _Piece) -> None:
        """For a place whose value is printed, saved, or readable on the broker."""
        for name in piece.through:
            if reason := self.secrecy.reason(name, piece.value or ""):
                cure = (
                    "Use it only as a password. If this value is no secret, "
                    "give it a variable of another name."
                )
                message = f"The variable {name} {reason}, and what stands here is not kept secret."
                raise BadValueError(message, cure, MISPLACED_SECRET)
            self.inputs.shown.add((name, piece.value or ""))

    def _secret_pieces(self, text: str) -> list[_Piece]:
        return [p._replace(value=None) if p.variable and not p.value else p for p in self._pieces(text)]

    def _pieces(self, text: str, depth: int = 0) -> Iterator[_Piece]:
        self._spend(len(text))
        end = 0
        for match in _REFERENCE.finditer(text):
            yield _Piece(text[end : match.start()])
            end = match.end()
            if match[0] == "$${":
                yield _Piece("${")
            elif match["name"]:
                for piece in self._look_up(match["name"], match["default"], depth):
                    yield piece._replace(through=(match["name"], *piece.through))
            else:
                cure = "Write ${NAME} or ${NAME:-default}, or $${ for the characters themselves."
                raise BadValueError('This "${" does not start a variable.', cure)
        yield _Piece(text[end:])

    def _outside(self, name: str, default: str | None) -> str | None:
        if name in self._given or name in self._of_files:
            return self._given.get(name)
        if name in self._declared and not os.environ.get(name):
            return None
        if name not in (EACH, EACH_VHOST):
            claim(self.inputs, Use("variables", name))
        value, own = os.environ.get(name), self._declared.get(name, default)
        if value and own not in (None, value):
            self.inputs.overridden.add(name)
        return value

    def _look_up(self, name: str, default: str | None, depth: int) -> Iterator[_Piece]:
        outside = self._outside(name, default)
        if outside or (outside is not None and default is None and name not in self._declared):
            self._spend(len(outside))
            if outside != outside.encode(errors="replace").decode():
                raise BadValueError(f"The variable {name} is not UTF-8 text.", "Set it again.")
            yield _Piece(outside, name)
        elif name in self._declared:
            if depth >= MAX_NESTING:
                message = f"The variable {name} refers to itself, or through more than {MAX_NESTING} others."
                raise BadValueError(message, "Give it a plain value.")
            yield from self._pieces(self._declared[name], depth + 1)
        else:
            yield _Piece(default, name if default is None else None)

    def _spend(self, characters: int) -> None:
        self._spent += characters + _CHARACTERS_PER_USE
        if self._spent > EXPANSION_BUDGET:
            message = f"The variables expand to more than {EXPANSION_BUDGET // 10**6} MB."
            raise BadValueError(message, "Use fewer or shorter ones.", "too-large")


def _without(text: str, *unwanted: str) -> str:
    for part in unwanted:
        text = text.replace(part, "")
    return text


def _encode_login(value: str) -> str:
    """A password with "@" or "/" stays one value. What is already percent-encoded stays as it is."""
    return quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", value), safe="%!$&'()*+,;=:")


def _secret(pieces: list[_Piece], *, is_written: bool, is_uri: bool = False) -> Secret:
    unset = tuple(piece.variable for piece in pieces if piece.value is None and piece.variable)
    reference = "".join(f"${{{p.variable}}}" if p.variable else escape(p.value or "") for p in pieces)
    value = None if unset else "".join(piece.value or "" for piece in pieces)
    return Secret(value, None if is_written else reference, unset, is_uri)
