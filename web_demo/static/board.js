// The landmarks over their picture: drawing them, and moving them by pointer and keyboard.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const STEPS = { ",": -1, ".": 1 };
// Sizes on the screen, in pixels.
const DOT = 3.5;
const REACH = 9;
const MARGIN = 16; // between points and their box

export class Board {
  points = [];
  #selected = [];
  #centre = [0, 0];
  #zoom = 1; // screen pixels to one of the picture's
  #drag = null;
  #svg;
  #sheet;
  #on;

  /** `on.change()` is told when points have moved, and `on.select(indices)` of a new selection. */
  constructor(svg, sheet, on, signal) {
    [this.#svg, this.#sheet, this.#on] = [svg, sheet, on];
    const listen = (type, listener) => svg.addEventListener(type, listener, { signal, passive: false });
    listen("pointerdown", (event) => this.#press(event));
    listen("pointermove", (event) => this.#move(event));
    listen("lostpointercapture", () => this.#release());
    listen("keydown", (event) => this.#key(event));
    listen("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(Math.exp(-event.deltaY / 400), this.#place(event));
    });
    addEventListener("resize", () => this.draw(), { signal });
  }

  select(indices) {
    this.#selected = indices;
    this.#on.select(indices);
    this.draw();
  }

  /** Shows the face with room round it, or else the whole picture. */
  fit(whole) {
    const { width, height } = this.#sheet;
    const [low, high] = whole ? [[0, 0], [width, height]] : bounds(this.points);
    const room = whole ? 1.05 : 1.6;
    const { clientWidth, clientHeight } = this.#svg;
    this.#centre = middle(low, high);
    this.#zoom = Math.min(clientWidth / (high[0] - low[0]), clientHeight / (high[1] - low[1])) / room;
    this.zoomBy(1);
  }

  zoomBy(factor, about = this.#centre) {
    const least = 100 / Math.max(this.#sheet.width, this.#sheet.height);
    const zoom = Math.min(Math.max(this.#zoom * factor, least), 40);
    this.#centre = about.map((at, axis) => at + ((this.#centre[axis] - at) * this.#zoom) / zoom);
    this.#zoom = zoom;
    this.draw();
  }

  draw() {
    const size = [this.#svg.clientWidth, this.#svg.clientHeight].map((side) => side / this.#zoom);
    const corner = this.#centre.map((at, axis) => at - size[axis] / 2);
    this.#svg.setAttribute("viewBox", [...corner, ...size].join(" "));
    const lines = this.#sheet.parts.flatMap(({ line, closed }, part) => {
      const points = line.map((index) => this.points[index]).join(" ");
      const kind = closed ? "polygon" : "polyline";
      return [shape(kind, "line", { points }), shape(kind, "grip", { points, "data-part": part })];
    });
    const dots = this.points.map(([cx, cy], index) => {
      const kind = this.#selected.includes(index) ? "dot selected" : "dot";
      return shape("circle", kind, { cx, cy, r: DOT / this.#zoom });
    });
    const [box = [], ...handles] = this.#box();
    this.#svg.querySelector("#marks").replaceChildren(...[box, lines, dots, handles].flat());
  }

  /** The box round several selected points, the corners that stretch it and a knob that turns it. */
  #box() {
    if (this.#selected.length < 2) return [];
    const margin = MARGIN / this.#zoom;
    const [[x, y], [right, bottom]] = bounds(this.#chosen(), margin);
    const handle = (kind, cx, cy) => shape("circle", kind, { cx, cy, r: 6 / this.#zoom });
    return [
      shape("rect", "box", { x, y, width: right - x, height: bottom - y }),
      ...[x, right].flatMap((cx) => [y, bottom].map((cy) => handle("corner", cx, cy))),
      handle("knob", (x + right) / 2, y - margin),
    ];
  }

  #press(event) {
    if (this.#drag || event.button > 1) return;
    const [from, { target }] = [this.#place(event), event];
    const distances = this.points.map(([x, y]) => Math.hypot(x - from[0], y - from[1]));
    const nearest = distances.indexOf(Math.min(...distances));
    let change = null; // which pans
    if (event.button === 1) event.preventDefault();
    else if (target.matches(".corner")) change = stretched;
    else if (target.matches(".knob")) change = turned;
    else if (distances[nearest] * this.#zoom < REACH) {
      this.select([nearest]);
      change = shifted;
    } else if (target.matches(".grip, .box")) {
      const part = this.#sheet.parts[target.dataset.part];
      if (part) this.select([...part.line, ...part.others]);
      change = shifted;
    }
    this.#drag = { pointer: event.pointerId, from, change, before: this.#chosen(), moved: false };
    this.#svg.setPointerCapture(event.pointerId);
    this.#svg.focus();
  }

  #move(event) {
    if (this.#drag?.pointer !== event.pointerId) return;
    const [{ from, change, before }, to] = [this.#drag, this.#place(event)];
    if (change) this.#put(change(before, from, to));
    else [this.#centre] = shifted([this.#centre], to, from);
    this.#drag.moved = Boolean(change);
    this.draw();
  }

  #release() {
    if (this.#drag?.moved) this.#on.change();
    this.#drag = null;
  }

  #key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in ARROWS) {
      const step = (event.shiftKey ? 10 : 1) / Math.min(Math.max(this.#zoom / 2, 1), 4);
      this.#put(shifted(this.#chosen(), [0, 0], ARROWS[event.key].map((way) => way * step)));
      this.#on.change();
    } else if (event.key in STEPS) {
      const [count, [first = 0]] = [this.points.length, this.#selected];
      const step = this.#selected.length === 1 ? STEPS[event.key] : 0;
      this.select([(first + step + count) % count]);
    } else return;
    event.preventDefault();
    this.draw();
  }

  #chosen() {
    return this.#selected.map((index) => this.points[index]);
  }

  #put(places) {
    this.points = this.points.map((point, index) => places[this.#selected.indexOf(index)] ?? point);
  }

  #place({ clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(this.#svg.getScreenCTM().inverse());
    return [x, y];
  }
}

function shifted(points, from, to) {
  return points.map((point) => point.map((at, axis) => at + to[axis] - from[axis]));
}

/** The dragged corner goes with the pointer, and the opposite one stays. */
function stretched(points, from, to) {
  const [low, high] = bounds(points);
  return points.map((point) =>
    point.map((at, axis) => {
      const [ends, extent] = [[low[axis], high[axis]], high[axis] - low[axis]];
      const [fixed, way] = from[axis] > (ends[0] + ends[1]) / 2 ? [ends[0], 1] : [ends[1], -1];
      const scale = extent ? 1 + (way * (to[axis] - from[axis])) / extent : 1;
      return fixed + (at - fixed) * Math.max(scale, 0.02);
    }),
  );
}

function turned(points, from, to) {
  const [cx, cy] = middle(...bounds(points));
  const angle = Math.atan2(to[1] - cy, to[0] - cx) - Math.atan2(from[1] - cy, from[0] - cx);
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  return points.map(([x, y]) => [
    cx + (x - cx) * cos - (y - cy) * sin,
    cy + (x - cx) * sin + (y - cy) * cos,
  ]);
}

function bounds(points, margin = 0) {
  const axes = [0, 1].map((axis) => points.map((point) => point[axis]));
  return [axes.map((all) => Math.min(...all) - margin), axes.map((all) => Math.max(...all) + margin)];
}

function middle(low, high) {
  return low.map((at, axis) => (at + high[axis]) / 2);
}

function shape(tag, kind, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries({ ...attributes, class: kind })) {
    made.setAttribute(name, value);
  }
  return made;
}
