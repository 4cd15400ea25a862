// Poses a robot, and draws its convex solids from back to front on a 2D canvas, so it needs no GPU.
// The report and the dashboard share it. gif.py draws the same picture.
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const product = ([s, ...a], [t, ...b]) => [s * t - dot(a, b), ...plus(plus(cross(a, b), b, s), a, t)];
const rgb = (colour, light = 1) => `rgb(${colour.map((part) => Math.round(part * light))})`;
const SHADES = 32;

export const plus = (a, b, times = 1) => [a[0] + times * b[0], a[1] + times * b[1], a[2] + times * b[2]];

export function rotate(turn, vector) {
  const axis = [turn[1], turn[2], turn[3]], twice = cross(axis, vector);
  return plus(plus(vector, twice, 2 * turn[0]), cross(axis, twice), 2);
}

/** Each body's place and turn, by its id. */
export function pose(outline, base, angles) {
  const poses = [base];
  for (const body of outline.bodies) {
    const parent = poses[body.parent];
    let place = plus(parent.place, rotate(parent.turn, body.place)), turn = product(parent.turn, body.turn);
    for (const { column, anchor, axis, zero, times, slides } of body.joints) {
      const moved = (angles[column] - zero) * times;
      if (slides) {
        place = plus(place, rotate(turn, axis), moved);
        continue;
      }
      const half = moved / 2, pivot = plus(place, rotate(turn, anchor));
      turn = product(turn, [Math.cos(half), ...axis.map((part) => part * Math.sin(half))]);
      place = plus(pivot, rotate(turn, anchor), -1);
    }
    poses[body.id] = { place, turn };
  }
  return poses;
}

/** A direction of the world, as a body sees it. This spares turning each of its corners and normals. */
export const within = ({ turn: [w, x, y, z] }, direction) => rotate([w, -x, -y, -z], direction);

export class Scene {
  #last;

  constructor(canvas, outline, style) {
    Object.assign(this, { canvas, outline, style, pen: canvas.getContext("2d") });
  }

  /** `camera` has `azimuth`, `elevation` and `aim`. `target` is a point to mark, if any, and `axes` are its x, y and z. */
  draw(poses, { azimuth, elevation, aim }, target, density = devicePixelRatio, axes = []) {
    const { canvas, pen, style, outline } = this;
    const width = Math.round(canvas.clientWidth * density), height = Math.round(canvas.clientHeight * density);
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const scale = (style.zoom * Math.min(width, height)) / outline.size, level = Math.cos(elevation);
    const toward = [Math.cos(azimuth) * level, Math.sin(azimuth) * level, Math.sin(elevation)];
    const right = [-Math.sin(azimuth), Math.cos(azimuth), 0];
    const across = plus([0, 0, 0], right, scale), down = plus([0, 0, 0], cross(toward, right), -scale);
    const left = width / 2 - dot(aim, across), top = height / 2 - dot(aim, down);
    const view = { across, down, left, top };
    this.#last = { view, toward };

    pen.fillStyle = rgb(style.sky);
    pen.fillRect(0, 0, width, height);
    this.#floor(view, aim);
    const floor = this.#terrain(view, aim, toward) ?? outline.floor;
    this.#shadows({ ...view, down: down.with(2, 0), top: top + floor * down[2] }, poses);
    const depth = ({ body, centre }) => dot(plus(poses[body].place, rotate(poses[body].turn, centre)), toward);
    const ordered = outline.solids.map((solid) => [depth(solid), solid]).sort((a, b) => a[0] - b[0]);
    for (const [, solid] of ordered) this.#solid(view, solid, poses[solid.body], toward);
    if (target) this.#target(view, target, scale * outline.size * style.ring);
    axes.forEach((axis, at) => {
      pen.strokeStyle = ["#e0413a", "#2aa553", "#3577e8"][at];
      pen.beginPath();
      for (const length of [0, 4 * outline.size * style.ring]) pen.lineTo(...pixel(view, plus(target, axis, length)));
      pen.stroke();
    });
  }

  /** Lays the transparent outline of another pose over the last picture. */
  ghost(poses) {
    const { pen, style, outline } = this, { view, toward } = this.#last;
    pen.beginPath(); // one path, so that overlapping solids are no darker
    for (const { body, corners, faces, normals } of outline.solids) {
      const eye = within(poses[body], toward), [xs, ys] = pixels(view, poses[body], corners);
      const around = rim(faces.filter((_, at) => dot(normals[at], eye) > 0));
      around.forEach((corner, at) => (at ? pen.lineTo(xs[corner], ys[corner]) : pen.moveTo(xs[corner], ys[corner])));
    }
    pen.fillStyle = `rgba(${style.target}, ${style.ghost})`;
    pen.fill();
  }

  #floor(view, aim) {
    const { pen, style, outline: { tile, floor } } = this, [x, y] = aim.map((part) => part / tile);
    for (let i = Math.floor(x) - style.tiles; i <= x + style.tiles; i++) {
      for (let j = Math.floor(y) - style.tiles; j <= y + style.tiles; j++) {
        const share = 1 - Math.hypot(i + 0.5 - x, j + 0.5 - y) / style.tiles;
        if ((i + j) % 2 || share <= 0) continue;
        pen.beginPath();
        for (const [a, b] of [[i, j], [i + 1, j], [i + 1, j + 1], [i, j + 1]]) {
          pen.lineTo(...pixel(view, [a * tile, b * tile, floor]));
        }
        pen.fillStyle = rgb(plus(style.sky, plus(style.tile, style.sky, -1), share));
        pen.fill();
      }
    }
  }

  /** Draws the tiles of a terrain, each four corners and a colour. Returns the height of the one below `aim`, if any. */
  #terrain(view, aim, toward) {
    const { pen, style, outline: { tile, ground = [] } } = this, near = [];
    for (let at = 0; at < ground.length; at += 15) {
      const part = (index) => ground.subarray(at + 3 * index, at + 3 * index + 3);
      const middle = plus(plus([0, 0, 0], part(0), 0.5), part(2), 0.5);
      const share = 1 - Math.hypot(middle[0] - aim[0], middle[1] - aim[1]) / (tile * style.tiles);
      if (share > 0) near.push({ part, middle, share, depth: dot(middle.with(2, 0), toward) });
    }
    for (const { part, share } of near.sort((a, b) => a.depth - b.depth)) {
      pen.beginPath();
      for (let corner = 0; corner < 4; corner++) pen.lineTo(...pixel(view, part(corner)));
      pen.fillStyle = pen.strokeStyle = rgb(plus(style.sky, plus(part(4), style.sky, -1), Math.min(1, 2 * share)));
      pen.lineWidth = 1; // closes the seams
      pen.closePath();
      pen.fill();
      pen.stroke();
    }
    return near.sort((a, b) => b.share - a.share)[0]?.middle[2];
  }

  #shadows(flattened, poses) {
    this.pen.fillStyle = rgb(this.style.shadow);
    for (const { body, corners, faces, normals } of this.outline.solids) {
      const up = within(poses[body], [0, 0, 1]), upward = faces.filter((_, at) => dot(normals[at], up) > 0);
      this.#fill([rim(upward)], pixels(flattened, poses[body], corners));
    }
  }

  #solid(view, { corners, faces, normals, colour }, body, toward) {
    const { pen, style } = this, eye = within(body, toward), lamp = within(body, style.light);
    const points = pixels(view, body, corners), facing = [], byShade = [];
    faces.forEach((face, at) => {
      if (dot(normals[at], eye) <= 0) return;
      facing.push(face);
      (byShade[Math.round(SHADES * (style.ambient + (1 - style.ambient) * dot(normals[at], lamp)))] ??= []).push(face);
    });
    pen.fillStyle = rgb(colour, style.ambient); // behind the seams between faces
    this.#fill([rim(facing)], points);
    byShade.forEach((alike, shade) => {
      pen.fillStyle = rgb(colour, shade / SHADES);
      this.#fill(alike, points);
    });
  }

  #fill(faces, [xs, ys]) {
    const { pen } = this;
    pen.beginPath();
    for (const face of faces) {
      pen.moveTo(xs[face[0]], ys[face[0]]);
      for (let at = 1; at < face.length; at++) pen.lineTo(xs[face[at]], ys[face[at]]);
    }
    pen.fill();
  }

  #target(view, point, radius) {
    const { pen } = this, [x, y] = pixel(view, point);
    pen.strokeStyle = rgb(this.style.target);
    pen.lineWidth = radius / 10;
    pen.beginPath();
    pen.moveTo(x, y + radius);
    pen.lineTo(x, Math.max(y + radius, pixel(view, point.with(2, this.outline.floor))[1])); // tells its depth
    pen.stroke();
    pen.lineWidth = radius / 4;
    pen.beginPath();
    pen.arc(x, y, radius, 0, 2 * Math.PI);
    pen.stroke();
  }
}

const pixel = ({ across, down, left, top }, point) => [left + dot(point, across), top + dot(point, down)];

function pixels(view, body, corners) {
  const [x, y] = pixel(view, body.place), across = within(body, view.across), down = within(body, view.down);
  return [corners.map((corner) => x + dot(corner, across)), corners.map((corner) => y + dot(corner, down))];
}

/** The corners around those faces of a solid that look one way: the edges that only one of them has. */
function rim(faces) {
  const edges = new Set(), next = [], around = [];
  for (const face of faces) {
    for (let at = 0, from = face.at(-1); at < face.length; from = face[at++]) {
      if (!edges.delete((face[at] << 12) | from)) edges.add((from << 12) | face[at]);
    }
  }
  let corner;
  for (const edge of edges) next[(corner = edge >> 12)] = edge & 4095;
  for (; around.length < edges.size; corner = next[corner]) around.push(corner);
  return around;
}

/** Turns `camera` as the canvas is dragged. */
export function orbit(canvas, camera, changed) {
  let last = null;
  canvas.title = "Drag to look from another side";
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture((last = event).pointerId);
  };
  canvas.onlostpointercapture = () => (last = null);
  canvas.onpointermove = (event) => {
    if (event.pointerId !== last?.pointerId) return;
    camera.azimuth -= (event.clientX - last.clientX) / 100;
    camera.elevation = Math.min(Math.max(camera.elevation + (event.clientY - last.clientY) / 200, 0), Math.PI / 2);
    last = event;
    changed();
  };
}
