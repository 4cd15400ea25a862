"""How a spec declares its command."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from spinal.common.schema import ANY_CASE, Number, Schema

MAX_COMMAND = 16  # values

Kind = Literal["velocity", "position", "pose", "numbers"]
Reaction = Annotated[Literal["stay", "rest"], ANY_CASE]


class NamedNumber(Schema):
    """One value of a command of the kind `numbers`."""

    name: Annotated[str, StringConstraints(strip_whitespace=True, max_length=40)]
    rest: Number  # until a command has come
    on_lapse: Reaction
    on_stop: Reaction | None = None  # None: as on a lapse

    @model_validator(mode="after")
    def _name_is_a_keyword_argument(self) -> Self:
        if not (self.name.isascii() and self.name.isidentifier()) or self.name in ("hold", "self"):
            raise ValueError(
                f"name: {self.name!r} should be letters, digits and _, begin with a letter, "
                "and be neither 'hold' nor 'self'"
            )
        return self


class CommandEntry(Schema):
    kind: Annotated[Kind, ANY_CASE]
    numbers: Annotated[tuple[NamedNumber, ...], Field(max_length=MAX_COMMAND)] = ()

    @model_validator(mode="after")
    def _numbers_fit_the_kind(self) -> Self:
        if self.kind == "numbers" and not self.numbers:
            raise ValueError("numbers: is missing; list each with its name, rest and on_lapse")
        if self.kind != "numbers" and self.numbers:
            raise ValueError(f"numbers: does not apply to a {self.kind}; remove it, or write kind: numbers")
        for name, count in Counter(number.name for number in self.numbers).items():
            if count > 1:
                raise ValueError(f"numbers: '{name}' is listed twice; remove one")
        return self
