"""A page as its reader gets it, without a browser."""

import base64
import json
from html.parser import HTMLParser

import numpy as np

from spinal.api.report import report


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.playbacks, self._arrays, self._plots, self._open = (
            [],
            "",
            [],
            {},
            {},
            ("", {}),
        )
        self._caption = ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self._open = tag, dict(attributes)
        self.tags.append(tag)
        if plot := self._open[1].get("data-plot"):
            self._plots[self._caption] = plot
        if player := self._open[1].get("data-player"):
            self.playbacks = json.loads(player)["playbacks"]

    def handle_data(self, data):
        tag, attributes = self._open
        if tag == "script":
            self._arrays.setdefault(attributes.get("id"), data)
        elif tag != "style":
            self.text += data + " "
            self._caption = data.strip() or self._caption

    @property
    def titles(self):
        return list(self._plots)

    def array(self, value):
        return np.frombuffer(base64.b64decode(self._arrays[value["$array"]]), value["type"])

    def lines(self, title):
        traces = json.loads(self._plots[title])["traces"]
        return {each["name"]: (self.array(each["x"]), self.array(each["y"])) for each in traces}

    def limits(self, title):
        return [each["y0"] for each in json.loads(self._plots[title])["layout"]["shapes"] if "xref" in each]

    def marks(self, title):
        shapes = json.loads(self._plots[title])["layout"]["shapes"]
        return [each["label"]["text"] for each in shapes if "yref" in each]


def read_report(folder, *recordings, **options):
    result = report(*recordings, output=folder / "report.html", **options)
    return result.verdicts[0], Page(result.page.read_text())
