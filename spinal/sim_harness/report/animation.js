// Draws convex solids from back to front on a 2D canvas, so it needs no GPU. gif.py draws the same picture.
"use strict";
document.querySelectorAll(".player").forEach((player) => {
  const { films, style, span, begin, phases } = Pages.read(player.dataset.player);
  const [button, slider, clock, speed] = player.querySelector(".controls").children;
  const PLACE = 0, TURN = 3, AIM = 7, PHASE = 10, ANGLES = 11; // columns of a frame
  let { azimuth, elevation } = style, now = begin, playing = 0;

  const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
  const plus = (a, b, times = 1) => [a[0] + times * b[0], a[1] + times * b[1], a[2] + times * b[2]];
  const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
  const product = ([s, ...a], [t, ...b]) => [s * t - dot(a, b), ...plus(plus(cross(a, b), b, s), a, t)];
  const rgb = (colour, light = 1) => `rgb(${colour.map((part) => Math.round(part * light))})`;

  function rotate(turn, vector) {
    const axis = [turn[1], turn[2], turn[3]], twice = cross(axis, vector);
    return plus(plus(vector, twice, 2 * turn[0]), cross(axis, twice), 2);
  }

  function frameAt({ times, frames }) {
    const index = Math.max(0, times.findLastIndex((time) => time <= now + 1e-6)), width = frames.length / times.length;
    return Array.from(frames.subarray(index * width, (index + 1) * width));
  }

  function pose(film, frame) {
    const poses = [{ place: frame.slice(PLACE, TURN), turn: frame.slice(TURN, AIM) }];
    for (const body of film.bodies) {
      const parent = poses[body.parent];
      let place = plus(parent.place, rotate(parent.turn, body.place)), turn = product(parent.turn, body.turn);
      for (const { column, anchor, axis, zero } of body.joints) {
        const half = (frame[ANGLES + column] - zero) / 2, pivot = plus(place, rotate(turn, anchor));
        turn = product(turn, [Math.cos(half), ...axis.map((part) => part * Math.sin(half))]);
        place = plus(pivot, rotate(turn, anchor), -1);
      }
      poses[body.id] = { place, turn };
    }
    return poses;
  }

  function draw(film) {
    const { canvas } = film, pen = canvas.getContext("2d"), frame = frameAt(film), poses = pose(film, frame);
    const width = (canvas.width = canvas.clientWidth * devicePixelRatio);
    const height = (canvas.height = canvas.clientHeight * devicePixelRatio);
    const aim = frame.slice(AIM, PHASE), scale = (style.zoom * Math.min(width, height)) / film.size;
    const around = azimuth + film.heading, right = [-Math.sin(around), Math.cos(around), 0];
    const toward = [Math.cos(around) * Math.cos(elevation), Math.sin(around) * Math.cos(elevation), Math.sin(elevation)];
    const up = cross(toward, right);

    function fill(corners, colour) {
      pen.beginPath();
      for (const corner of corners) {
        const seen = plus(corner, aim, -1);
        pen.lineTo(width / 2 + scale * dot(seen, right), height / 2 - scale * dot(seen, up));
      }
      pen.closePath();
      pen.fillStyle = pen.strokeStyle = colour;
      pen.fill();
      pen.stroke(); // closes the seams between faces
    }

    pen.lineJoin = "round";
    pen.fillStyle = rgb(style.sky);
    pen.fillRect(0, 0, width, height);
    const [x, y] = aim.map((part) => part / film.tile);
    for (let i = Math.floor(x) - style.tiles; i <= x + style.tiles; i++) {
      for (let j = Math.floor(y) - style.tiles; j <= y + style.tiles; j++) {
        const share = 1 - Math.hypot(i + 0.5 - x, j + 0.5 - y) / style.tiles;
        if ((i + j) % 2 || share <= 0) continue;
        const corners = [[i, j], [i + 1, j], [i + 1, j + 1], [i, j + 1]];
        const colour = plus(style.sky, plus(style.tile, style.sky, -1), share);
        fill(corners.map(([a, b]) => [a * film.tile, b * film.tile, film.floor]), rgb(colour));
      }
    }
    const solids = film.solids.map((solid) => {
      const { place, turn } = poses[solid.body];
      const corners = solid.corners.map((corner) => plus(place, rotate(turn, corner)));
      const depth = corners.reduce((sum, corner) => sum + dot(corner, toward), 0) / corners.length;
      return { ...solid, corners, depth, normals: solid.normals.map((normal) => rotate(turn, normal)) };
    });
    for (const { corners, faces, normals } of solids) {
      faces.forEach((face, index) => {
        if (normals[index][2] > 0) fill(face.map((at) => corners[at].with(2, film.floor)), rgb(style.shadow));
      });
    }
    for (const { corners, faces, normals, colour } of solids.sort((a, b) => a.depth - b.depth)) {
      faces.forEach((face, index) => {
        if (dot(normals[index], toward) <= 0) return;
        const light = style.ambient + (1 - style.ambient) * dot(normals[index], style.light);
        fill(face.map((at) => corners[at]), rgb(colour, light));
      });
    }
    const state = now > film.times.at(-1) + 0.05 ? "ended" : phases[frame[PHASE]];
    film.caption.textContent = film.label ? `${film.label}: ${state}` : state;
  }

  function show(time = now) {
    slider.value = now = Math.min(Math.max(time, span[0]), span[1]);
    clock.textContent = `${now.toFixed(2)} s`;
    films.forEach(draw);
  }

  function play(before) {
    playing = requestAnimationFrame(() => {
      const time = performance.now();
      show(now + (Math.min(time - before, 250) / 1000) * speed.value);
      now < span[1] ? play(time) : pause();
    });
  }

  function pause() {
    cancelAnimationFrame(playing);
    playing = 0;
    button.textContent = "Play";
  }

  for (const film of films) {
    const pane = player.querySelector(".stage").appendChild(document.createElement("div"));
    film.canvas = pane.appendChild(document.createElement("canvas"));
    film.caption = pane.appendChild(document.createElement("span"));
    film.canvas.title = "Drag to look from another side";
    film.canvas.onpointermove = ({ buttons, movementX, movementY }) => {
      if (!buttons) return;
      azimuth -= movementX / 100;
      elevation = Math.min(Math.max(elevation + movementY / 200, 0), Math.PI / 2);
      show();
    };
  }
  [slider.min, slider.max] = span;
  slider.oninput = () => show(Number(slider.value));
  button.onclick = () => {
    if (playing) return pause();
    // A report of a stop opens on that moment, and then plays how it came about.
    now = now >= span[1] ? span[0] : now === begin && begin > 0 ? Math.max(span[0], begin - 2) : now;
    button.textContent = "Pause";
    play(performance.now());
  };
  addEventListener("timepicked", ({ detail }) => show(detail));
  new ResizeObserver(() => show()).observe(player);
});
