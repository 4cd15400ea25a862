// Draws each plot when it comes into view, so that a page with a hundred of them opens at once.
"use strict";
const Pages = (() => {
  const TYPES = { float32: Float32Array, float64: Float64Array, int16: Int16Array, uint8: Uint8Array };
  const MIN_DRAG_PX = 12, ROOM = 0.08; // of the vertical axis, above and below the lines
  const arrays = new Map(), visible = new Set(), plots = document.querySelectorAll(".plot");
  let timeRange = null; // of all timed plots; null shows all

  function decode({ $array: key, type }) {
    if (!arrays.has(key)) {
      const text = atob(document.getElementById(key).textContent), bytes = new Uint8Array(text.length);
      for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
      arrays.set(key, bytes.buffer);
    }
    return new TYPES[type](arrays.get(key));
  }

  const read = (json) => JSON.parse(json, (_, value) => (value?.$array ? decode(value) : value));

  function draw(element) {
    if (element.layout) return followZoom(element);
    const { traces, layout, timed } = read(element.dataset.plot);
    Object.assign(layout, {
      margin: { l: 56, r: 10, t: 26, b: 36 },
      font: { family: "system-ui, sans-serif", size: 12, color: "#1c2430" },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", tracegroupgap: 0, traceorder: "normal" },
    });
    element.timed = timed;
    element.whole = structuredClone({ x: layout.xaxis, y: layout.yaxis });
    Plotly.newPlot(element, traces, layout, { responsive: true, displayModeBar: false, doubleClick: false, showTips: false });
    const zoomTo = (range) => (timed ? zoom(range) : show(element, range));
    element.on("plotly_relayout", (change) => {
      const dragged = (axis) => `${axis}.range[0]` in change || `${axis}.range[1]` in change;
      if (dragged("xaxis") && !dragged("yaxis")) zoomTo(element.layout.xaxis.range.slice());
    });
    element.on("plotly_doubleclick", () => zoomTo(null));
    // Plotly times a double click itself, and misses one on a slow computer.
    element.addEventListener("mousedown", (event) => event.detail === 2 && event.target.closest(".draglayer") && zoomTo(null), true);
    if (timed) element.on("plotly_click", ({ points }) => dispatchEvent(new CustomEvent("timepicked", { detail: points[0].x })));
    zoomByFinger(element, zoomTo);
    followZoom(element);
  }

  /** A sideways drag selects a range. Plotly's own handling of touch would keep the page from scrolling. */
  function zoomByFinger(element, zoomTo) {
    element.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
    const selection = Object.assign(document.createElement("div"), { className: "selection" });
    let start = null;
    const ends = (event) => [Math.min(start.clientX, event.clientX), Math.max(start.clientX, event.clientX)];
    element.onpointerdown = (event) => (start = event.pointerType === "touch" && event.isPrimary ? event : null);
    element.onpointermove = (event) => {
      if (!start) return;
      const [left, right] = ends(event);
      Object.assign(selection.style, { left: `${left - element.getBoundingClientRect().left}px`, width: `${right - left}px` });
      element.append(selection);
    };
    element.onpointerup = element.onpointercancel = (event) => {
      selection.remove();
      if (start && event.type === "pointerup") {
        const area = element.querySelector(".nsewdrag").getBoundingClientRect(), [from, to] = element.layout.xaxis.range;
        const pixels = ends(event).map((x) => Math.min(Math.max(x - area.left, 0), area.width));
        if (pixels[1] - pixels[0] >= MIN_DRAG_PX) zoomTo(pixels.map((x) => from + ((to - from) * x) / area.width));
      }
      start = null;
    };
  }

  /** The vertical range that the lines fill between two values of x, or null if it is not to follow a zoom. */
  function fitted({ data, whole }, [from, to]) {
    if (whole.y.tickvals || data[0]?.type === "heatmap") return null;
    const [scaleX, scaleY] = [whole.x, whole.y].map((axis) => (axis.type === "log" ? Math.log10 : Number));
    let low = Infinity, high = -Infinity;
    const include = (y) => Number.isFinite(y) && ([low, high] = [Math.min(low, y), Math.max(high, y)]);
    for (const { x, y, mode } of data.filter((trace) => trace.visible !== "legendonly")) {
      for (let at = 0, lastX, lastY; at < x.length; at++) {
        const nowX = scaleX(x[at]), nowY = scaleY(y[at]);
        if (nowX >= from && nowX <= to) include(nowY);
        for (const edge of mode === "markers" ? [] : [from, to]) {
          if (lastX < edge && edge < nowX) include(lastY + ((nowY - lastY) * (edge - lastX)) / (nowX - lastX));
        }
        [lastX, lastY] = [nowX, nowY];
      }
    }
    const room = ROOM * (high - low || Math.abs(high) || 1);
    return low <= high ? [low - room, high + room] : null;
  }

  /** Shows a range of x, or with null the whole plot. */
  function show(element, range) {
    const { x, y } = element.whole, own = range && fitted(element, range);
    const setting = (axis, ends) => (ends ? { [`${axis}.range`]: ends.slice() } : { [`${axis}.autorange`]: true });
    // Plotly would widen even a given range to include the limits' lines.
    const included = { "yaxis.autorangeoptions": own ? null : (y.autorangeoptions ?? null) };
    Plotly.relayout(element, { ...setting("xaxis", range ?? x.range), ...setting("yaxis", own ?? y.range), ...included });
  }

  function followZoom(element) {
    if (!element.timed || (element.shownRange ?? null) === timeRange) return;
    element.shownRange = timeRange;
    show(element, timeRange?.slice(0, 2));
  }

  function zoom(range) {
    timeRange = range;
    visible.forEach(followZoom);
    if (range) dispatchEvent(new CustomEvent("timezoomed", { detail: range }));
  }

  const watcher = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) {
      visible[isIntersecting ? "add" : "delete"](target);
      if (isIntersecting) draw(target);
    }
  }, { rootMargin: "200px" });
  plots.forEach((element) => watcher.observe(element));
  addEventListener("beforeprint", () => plots.forEach(draw));
  for (const button of document.querySelectorAll("[data-zoom]")) button.onclick = () => zoom(read(button.dataset.zoom));
  return { read };
})();
