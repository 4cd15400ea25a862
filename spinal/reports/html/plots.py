"""Plots, which plotly.js draws in the reader's browser."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from spinal.reports.html.blocks import Block, with_data, wrap

Axis = Literal["x", "y"]
PALETTE = ("#1f6fd0", "#e07b00", "#14915b", "#9450c9", "#0e9bb0", "#c7478f", "#8a6d1d", "#6b7480")
COLOURS = {"pass": "#14915b", "warn": "#e0a000", "fail": "#d1352b", "plain": "#6b7480"}
ZOOM_HINT = "Drag sideways across a plot to zoom. Double-click or double-tap to undo."
_FINEST_X = 1e-4  # a tenth of a tick, in seconds
_ONE_TWO_FIVE = {"dtick": "D2", "tickformat": "~g"}
_FIGURE = """<figure><figcaption>{}</figcaption>
<div class="plot {}" style="height:{}px" data-plot="{}"></div></figure>"""


@dataclass(frozen=True)
class Series:
    """One curve of a plot. NaN leaves a gap. A colour is "pass", "warn", "fail", "plain" or "#rrggbb"."""

    name: str
    x: ArrayLike
    y: ArrayLike
    style: Literal["line", "dashed", "points", "line+points", "thick"] = "line"
    colour: str | None = None
    between: tuple[ArrayLike, ArrayLike] | None = None  # a shaded interval: low and high at each x


@dataclass(frozen=True)
class Limit:
    """A line across the plot, at a value on `axis`."""

    value: float
    label: str = ""
    axis: Axis = "y"
    colour: str = "fail"


@dataclass(frozen=True)
class Band:
    """A shaded range of `axis`."""

    low: float
    high: float
    label: str = ""
    axis: Axis = "x"
    colour: str = "plain"


def plot(
    title: str,
    series: Sequence[Series],
    x_label: str = "",
    y_label: str = "",
    *,
    limits: Sequence[Limit] = (),
    bands: Sequence[Band] = (),
    x_range: tuple[float, float] | None = None,
    y_range: tuple[float, float] | None = None,
    log_x: bool = False,
    log_y: bool = False,
    rows: Sequence[str] = (),
    timed: bool = False,
    height_px: int = 260,
) -> Block:
    """Make a plot. `rows` names y = 0, 1, 2 and so on, from the top. All `timed` plots zoom together."""
    x_axis, y_axis = _axis(x_label, log_x, x_range), _axis(y_label, log_y, y_range)
    if log_x:
        x_axis |= _ONE_TWO_FIVE
    if not log_y and (levels := [limit.value for limit in limits if limit.axis == "y"]):
        values = np.concatenate([levels, *(np.ravel(_numbers(each.y)) for each in series)])
        room = 0.15 * float(np.ptp(values[np.isfinite(values)]))  # for the label below a limit
        y_axis["autorangeoptions"] = {"include": [min(levels) - room, max(levels) + room / 4]}
    if rows:
        y_axis |= _named_ticks(rows) | {"range": [len(rows) - 0.5, -0.5], "showgrid": False}
    layout = {
        "xaxis": x_axis,
        "yaxis": y_axis | {"fixedrange": timed},
        "showlegend": len({each.name for each in series}) > 1,
        "shapes": [*map(_band, bands), *map(_limit, limits)],
    }
    traces = [trace for index, each in enumerate(series) for trace in _traces(each, index)]
    return with_data(_FIGURE, {"traces": traces, "layout": layout, "timed": timed}, title, "", height_px)


def zoom_buttons(spans: Mapping[str, tuple[float, ...] | None]) -> Block:
    """Make buttons that each zoom all timed plots to a span, or with None to the whole run.

    A span's third number is the moment that the animation then shows.
    """
    button = '<button type="button" data-zoom="{1}">{0}</button>'
    return wrap("<div>{}</div>", (with_data(button, span, label) for label, span in spans.items()))


def heat_map(
    title: str,
    values: ArrayLike,
    x: Sequence[str] | ArrayLike,
    y: Sequence[str] | ArrayLike,
    x_label: str = "",
    y_label: str = "",
    value_label: str = "",
    *,
    value_range: tuple[float, float] | None = None,
    log_x: bool = False,
    same_scale: bool = False,
    height_px: int = 360,
) -> Block:
    """Make a heat map. `values` has a row for each y, and NaN is blank. `x` and `y` are centres or names."""
    trace: dict[str, Any] = {
        "type": "heatmap",
        "z": [_numbers(row) for row in np.asarray(values)],
        "colorscale": "Viridis",
        "colorbar": {"title": {"text": _literal(value_label), "side": "right"}, "thickness": 12},
        "hoverongaps": False,
        "hoverinfo": "x+y+z",
    }
    if value_range:
        trace["zmin"], trace["zmax"] = value_range
    layout = {"xaxis": _axis(x_label, log_x) | (_ONE_TWO_FIVE if log_x else {}), "yaxis": _axis(y_label)}
    for name, places in (("x", np.asarray(x)), ("y", np.asarray(y))):
        if places.dtype.kind == "U":
            layout[f"{name}axis"] |= _named_ticks(places.tolist())
        else:
            trace[name] = places.astype(np.float64)
        layout[f"{name}axis"] |= {"showgrid": False, "constrain": "domain"}
    if same_scale:
        layout["yaxis"]["scaleanchor"] = "x"
    width = "" if "y" in trace else "wide"  # on a phone, the rows' names would leave the cells no room
    return with_data(_FIGURE, {"traces": [trace], "layout": layout, "timed": False}, title, width, height_px)


def _literal(words: str) -> str:
    """Escape a label, because plotly reads some HTML in every label, and `%{...}` in some."""
    return html.escape(words, quote=False).replace("%{", "&#37;{")


def _numbers(values: ArrayLike) -> Any:
    return np.asarray(values, np.float32)


def _places(values: ArrayLike) -> Any:
    """Return x in single precision where that is exact enough, which makes a page much smaller."""
    exact, short = np.asarray(values, np.float64), _numbers(values)
    return exact if (np.abs(exact - short) > _FINEST_X).any() else short


def _axis(label: str, log: bool = False, span: tuple[float, float] | None = None) -> dict[str, Any]:
    axis = {"title": {"text": _literal(label), "standoff": 4}, "automargin": True, "zeroline": False}
    if log:
        axis |= {"type": "log", "exponentformat": "power", "minorloglabels": "complete"}
    if span:
        axis["range"] = np.log10(span).tolist() if log else span
    return axis


def _named_ticks(names: Sequence[str]) -> dict[str, Any]:
    return {"tickvals": list(range(len(names))), "ticktext": [_literal(name) for name in names]}


def _traces(series: Series, index: int) -> list[dict[str, Any]]:
    colour = COLOURS.get(series.colour or "", series.colour) or PALETTE[index % len(PALETTE)]
    shared = {"x": _places(series.x), "name": _literal(series.name), "legendgroup": str(index)}
    line = {"color": colour, "width": 12 if series.style == "thick" else 1.3}
    trace = shared | {
        "y": _numbers(series.y),
        "mode": {"points": "markers", "line+points": "lines+markers"}.get(series.style, "lines"),
        "line": line | {"dash": "5px,3px" if series.style == "dashed" else "solid"},
        "marker": {"color": colour, "size": 6},
        "hoverlabel": {"namelength": -1},
    }
    if series.between is None:
        return [trace]
    edge = shared | {"mode": "lines", "line": {"width": 0}, "showlegend": False, "hoverinfo": "skip"}
    low, high = (edge | {"y": _numbers(side)} for side in series.between)
    return [low, high | {"fill": "tonexty", "fillcolor": f"{colour}30"}, trace]


def _shape(axis: Axis, low: float, high: float, label: str, colour: str, place: str) -> dict[str, Any]:
    across = "y" if axis == "x" else "x"
    return {
        f"{axis}0": low,
        f"{axis}1": high,
        f"{across}0": 0,
        f"{across}1": 1,
        f"{across}ref": "paper",
        "label": {"text": _literal(label), "textposition": place, "font": {"size": 11, "color": colour}},
    }


def _limit(limit: Limit) -> dict[str, Any]:
    colour = COLOURS.get(limit.colour, limit.colour)
    shape = _shape(limit.axis, limit.value, limit.value, limit.label, colour, "end")
    side = "right" if limit.axis == "y" else "left"
    shape["label"] |= {"textangle": 0, "xanchor": side, "yanchor": "top"}  # a limit often bounds the plot
    return shape | {"type": "line", "line": {"color": colour, "width": 1.2, "dash": "dot"}}


def _band(band: Band) -> dict[str, Any]:
    colour = COLOURS.get(band.colour, band.colour)
    shape = _shape(band.axis, band.low, band.high, band.label, colour, "top left")
    return shape | {"type": "rect", "fillcolor": f"{colour}22", "line": {"width": 0}, "layer": "below"}
