// The editor's canvas: draws the landmarks over their image as SVG, and moves them by pointer and keyboard.

import { bounds, midpoint, rotate, rotateQuarterTurns, scaleByCorner, translate } from "./geometry.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const SELECTION_STEPS = { ",": -1, ".": 1 };
// Sizes on the screen, in pixels.
const DOT_RADIUS = 3.5;
const HIT_RADIUS = 9;
const BOX_MARGIN = 16; // between points and their box
const DRAG_THRESHOLD = 3; // a pointer that moves less has clicked

export class LandmarkCanvas {
  #points = []; // in the upright image's pixels, like all positions here
  #selected = [];
  #centre = [0, 0];
  #zoom = 1; // screen pixels per image pixel
  #drag = null;
  #picked = null; // the positions clicked so far, while clicks pick positions and select nothing
  #svg;
  #initialState;
  #callbacks;

  /**
   * `initialState` is the reply of `GET /avatars/ID/sheet`. Calls `callbacks.change()` when points have moved,
   * `callbacks.select(indices)` for a new selection, and `callbacks.pick(positions)` after each click of picking.
   */
  constructor(svg, initialState, callbacks, signal) {
    [this.#svg, this.#initialState, this.#callbacks] = [svg, initialState, callbacks];
    const listen = (type, listener) => svg.addEventListener(type, listener, { signal, passive: false });
    listen("pointerdown", (event) => this.#onPointerDown(event));
    listen("pointermove", (event) => this.#onPointerMove(event));
    listen("lostpointercapture", () => this.#onPointerUp());
    listen("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(Math.exp(-event.deltaY / 400), this.#toImageCoordinates(event));
    });
    addEventListener("resize", () => this.draw(), { signal });
  }

  /** In the original image's pixels. That image may be on its side or upside down. */
  get points() {
    return rotateQuarterTurns(this.#points, -this.#initialState.turns);
  }

  set points(points) {
    this.#points = rotateQuarterTurns(points, this.#initialState.turns);
  }

  get isPicking() {
    return this.#picked !== null;
  }

  /** While picking, the landmarks are hidden, and a drag only pans. */
  set isPicking(isPicking) {
    this.#picked = isPicking ? [] : null;
    this.#svg.classList.toggle("picking", isPicking);
    this.draw();
  }

  select(indices) {
    this.#selected = indices;
    this.#callbacks.select(indices);
    this.draw();
  }

  /** Zooms to the whole image, or else to the face with a margin. */
  fit(whole) {
    const { width, height, turns } = this.#initialState;
    const corners = [
      [0, 0],
      [width, height],
    ];
    const [low, high] = bounds(whole ? rotateQuarterTurns(corners, turns) : this.#points);
    const padding = whole ? 1.05 : 1.6;
    const { clientWidth, clientHeight } = this.#svg;
    this.#centre = midpoint(low, high);
    this.#zoom = Math.min(clientWidth / (high[0] - low[0]), clientHeight / (high[1] - low[1])) / padding;
    this.zoomBy(1);
  }

  zoomBy(factor, anchor = this.#centre) {
    const minZoom = 100 / Math.max(this.#initialState.width, this.#initialState.height);
    const zoom = Math.min(Math.max(this.#zoom * factor, minZoom), 40);
    this.#centre = anchor.map((value, axis) => value + ((this.#centre[axis] - value) * this.#zoom) / zoom);
    this.#zoom = zoom;
    this.draw();
  }

  draw() {
    const size = [this.#svg.clientWidth, this.#svg.clientHeight].map((side) => side / this.#zoom);
    const corner = this.#centre.map((value, axis) => value - size[axis] / 2);
    this.#svg.setAttribute("viewBox", [...corner, ...size].join(" "));
    if (this.#picked) {
      const marks = this.#picked.map(([cx, cy]) =>
        svgElement("circle", "dot selected", { cx, cy, r: DOT_RADIUS / this.#zoom }),
      );
      this.#svg.querySelector("#landmarks").replaceChildren(...marks);
      return;
    }
    const lines = this.#initialState.parts.flatMap(({ line, closed }, part) => {
      const points = line.map((index) => this.#points[index]).join(" ");
      const tag = closed ? "polygon" : "polyline";
      return [svgElement(tag, "line", { points }), svgElement(tag, "hit-area", { points, "data-part": part })];
    });
    const dots = this.#points.map(([cx, cy], index) => {
      const className = this.#selected.includes(index) ? "dot selected" : "dot";
      return svgElement("circle", className, { cx, cy, r: DOT_RADIUS / this.#zoom });
    });
    const [box = [], ...handles] = this.#selectionBox();
    this.#svg.querySelector("#landmarks").replaceChildren(...[box, lines, dots, handles].flat());
  }

  /** The bounding box of several selected points, with its scale handles and its rotation handle. */
  #selectionBox() {
    if (this.#selected.length < 2) return [];
    const margin = BOX_MARGIN / this.#zoom;
    const [[x, y], [right, bottom]] = bounds(this.#selectedPoints(), margin);
    const handle = (className, cx, cy) => svgElement("circle", className, { cx, cy, r: 6 / this.#zoom });
    return [
      svgElement("rect", "box", { x, y, width: right - x, height: bottom - y }),
      ...[x, right].flatMap((cx) => [y, bottom].map((cy) => handle("scale-handle", cx, cy))),
      handle("rotate-handle", (x + right) / 2, y - margin),
    ];
  }

  /** Takes a key as `shortcutOf` names it, and returns whether the key was handled. */
  handleKey(key, isShifted) {
    if (this.#picked) return false;
    if (key in ARROWS && this.#selected.length) {
      // In image pixels, and down to a quarter of that when zoomed in.
      const step = (isShifted ? 10 : 1) / Math.min(Math.max(this.#zoom / 2, 1), 4);
      const offset = ARROWS[key].map((sign) => sign * step);
      this.#setSelectedPoints(translate(this.#selectedPoints(), [0, 0], offset));
      this.#callbacks.change();
    } else if (key in SELECTION_STEPS) {
      const [count, [first = 0]] = [this.#points.length, this.#selected];
      const step = this.#selected.length === 1 ? SELECTION_STEPS[key] : 0;
      this.select([(first + step + count) % count]);
    } else return false;
    return true;
  }

  /** A drag from inside the box moves all that is selected. A click there selects what it hits. */
  #onPointerDown(event) {
    if (this.#drag || event.button > 1) return;
    const [from, { target }] = [this.#toImageCoordinates(event), event];
    let transform = null; // the drag's transform; null pans the view
    let clicked = null; // what to select if the pointer does not move
    if (event.button === 1) event.preventDefault();
    else if (this.#picked) clicked = [];
    else if (target.matches(".scale-handle")) transform = scaleByCorner;
    else if (target.matches(".rotate-handle")) transform = rotate;
    else {
      const [hit, isInBox] = [this.#hitTest(from, target), this.#isInBox(from)];
      if (isInBox) clicked = hit;
      else if (hit) this.select(hit);
      else clicked = [];
      if (isInBox || hit) transform = translate;
    }
    const start = [event.clientX, event.clientY];
    this.#drag = {
      pointer: event.pointerId,
      start,
      from,
      transform,
      clicked,
      before: this.#selectedPoints(),
      moved: false,
    };
    this.#svg.setPointerCapture(event.pointerId);
    this.#svg.focus();
  }

  /** The indices of the point near `position`, or else of the part that `target` draws, or null. */
  #hitTest(position, target) {
    const distances = this.#points.map(([x, y]) => Math.hypot(x - position[0], y - position[1]));
    const nearest = distances.indexOf(Math.min(...distances));
    if (distances[nearest] * this.#zoom < HIT_RADIUS) return [nearest];
    const part = this.#initialState.parts[target.dataset.part];
    return part ? [...part.line, ...part.others] : null;
  }

  #isInBox(position) {
    if (this.#selected.length < 2) return false;
    const [low, high] = bounds(this.#selectedPoints(), BOX_MARGIN / this.#zoom);
    return position.every((value, axis) => value >= low[axis] && value <= high[axis]);
  }

  #onPointerMove(event) {
    if (this.#drag?.pointer !== event.pointerId) return;
    const [{ start, from, transform, before }, to] = [this.#drag, this.#toImageCoordinates(event)];
    this.#drag.moved ||= Math.hypot(event.clientX - start[0], event.clientY - start[1]) > DRAG_THRESHOLD;
    if (!this.#drag.moved) return;
    if (transform) this.#setSelectedPoints(transform(before, from, to));
    else [this.#centre] = translate([this.#centre], to, from);
    this.draw();
  }

  #onPointerUp() {
    const { from, moved, transform, clicked } = this.#drag ?? {};
    this.#drag = null;
    if (moved && transform) this.#callbacks.change();
    if (moved || !clicked) return;
    if (!this.#picked) return this.select(clicked);
    this.#picked.push(from);
    this.draw();
    this.#callbacks.pick(rotateQuarterTurns(this.#picked, -this.#initialState.turns));
  }

  #selectedPoints() {
    return this.#selected.map((index) => this.#points[index]);
  }

  #setSelectedPoints(positions) {
    this.#points = this.#points.map((point, index) => positions[this.#selected.indexOf(index)] ?? point);
  }

  #toImageCoordinates({ clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(this.#svg.getScreenCTM().inverse());
    return [x, y];
  }
}

function svgElement(tag, className, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries({ ...attributes, class: className })) {
    node.setAttribute(name, value);
  }
  return node;
}
