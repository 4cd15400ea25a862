"""The parts of a page. `Markup.format` escapes all that is not markup already."""

import base64
import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from markupsafe import Markup

Status = Literal["pass", "warn", "fail"]
MAX_NARROW_COLUMNS = 3  # on a phone, a wider table shows each row as a card
_COMMAND = re.compile(r"`(spinal [^`]+|unpowered)`")  # as messages quote one for the terminal


@dataclass(frozen=True)
class Block:
    """A piece of HTML, with the packed arrays that its plots need."""

    html: Markup
    arrays: Mapping[str, str] = field(default_factory=dict)  # by content, so that a page holds each once
    heading: str | None = None  # for the page's list of contents


class Marked(NamedTuple):
    """A value in a table or among figures, coloured by how it is judged."""

    text: str
    status: Status | None


def wrap(template: str, blocks: Iterable[Block | None], *values: object) -> Block:
    """Put blocks into `template`, which is trusted HTML with a `{}` for each value and one for them."""
    present = [block for block in blocks if block]
    arrays = {key: content for block in present for key, content in block.arrays.items()}
    return Block(Markup(template).format(*values, Markup("\n").join(each.html for each in present)), arrays)


def with_data(template: str, content: object, *values: object) -> Block:
    """Make a block whose last `{}` is an attribute with `content` and its numpy arrays, for `Pages.read`."""
    arrays = {}

    def store(array: Any) -> object:
        if isinstance(array, np.generic):
            return array.item()
        packed = array.astype(array.dtype.newbyteorder("<")).tobytes()
        key = hashlib.blake2b(packed, digest_size=10).hexdigest()
        arrays[key] = base64.b64encode(packed).decode()
        return {"$array": key, "type": array.dtype.name}

    return Block(
        Markup(template).format(*values, json.dumps(content, default=store, allow_nan=False)), arrays
    )


def _prose(words: object) -> Markup:
    """Escape words, and set each command that they quote as code."""
    parts = enumerate(_COMMAND.split(str(words)))
    return Markup("").join(Markup("<code>{}</code>").format(part) if at % 2 else part for at, part in parts)


def text(words: str) -> Block:
    return Block(Markup("<p>{}</p>").format(_prose(words)))


def note(words: str) -> Block:
    return Block(Markup('<p class="note">{}</p>').format(_prose(words)))


def code(command: str) -> Block:
    return Block(Markup("<pre>{}</pre>").format(command))


def verdict(status: Status, headline: str, *details: str | Block) -> Block:
    blocks = (each if isinstance(each, Block) else text(each) for each in details)
    return wrap('<div class="verdict {}"><strong>{}</strong>{}</div>', blocks, status, _prose(headline))


def section(heading: str, *blocks: Block | None) -> Block:
    whole = wrap("<section><h2>{}</h2>{}</section>", blocks, heading)
    return Block(whole.html, whole.arrays, heading)


def grid(*blocks: Block | None) -> Block:
    """Lay blocks out side by side, where the window is wide enough."""
    return wrap('<div class="grid">{}</div>', blocks)


def folded(summary: str, *blocks: Block | None) -> Block:
    """Hide blocks behind a summary that opens on a click."""
    return wrap("<details><summary>{}</summary>{}</details>", blocks, _prose(summary))


def _cell(tag: str, value: object, label: str = "") -> Markup:
    words, status = value if isinstance(value, Marked) else (value, None)
    return Markup('<{0} class="{1}" data-label="{2}">{3}</{0}>').format(
        tag, status or "", label, _prose(words)
    )


def figures(values: Mapping[str, str | Marked]) -> Block:
    """Show headline numbers as tiles, by their labels."""
    tiles = (
        Markup("<div><dt>{}</dt>{}</div>").format(key, _cell("dd", each)) for key, each in values.items()
    )
    return wrap('<dl class="figures">{}</dl>', map(Block, tiles))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Block:
    def line(tag: str, cells: Sequence[object]) -> Block:
        return wrap("<tr>{}</tr>", (Block(_cell(tag, *each)) for each in zip(cells, header, strict=True)))

    lines = [line("th", header), *(line("td", row) for row in rows)]
    kind = "cards" if len(header) > MAX_NARROW_COLUMNS else ""
    return wrap('<div class="scrolls"><table class="{}">{}</table></div>', lines, kind)
