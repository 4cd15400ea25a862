"""One-file HTML pages that work offline. Every string that is passed in stays text.

html = page("Sweep", verdict("fail", "3 of 20 episodes fell"), section("Delay", plot(...), table(...)))
"""

from spinal.reports.html.blocks import (
    Block,
    Marked,
    Status,
    code,
    figures,
    folded,
    grid,
    note,
    section,
    table,
    text,
    verdict,
)
from spinal.reports.html.document import page
from spinal.reports.html.plots import ZOOM_HINT, Band, Limit, Series, heat_map, plot, zoom_buttons

__all__ = [
    "ZOOM_HINT",
    "Band",
    "Block",
    "Limit",
    "Marked",
    "Series",
    "Status",
    "code",
    "figures",
    "folded",
    "grid",
    "heat_map",
    "note",
    "page",
    "plot",
    "section",
    "table",
    "text",
    "verdict",
    "zoom_buttons",
]
