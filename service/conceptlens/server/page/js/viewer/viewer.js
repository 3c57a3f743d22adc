// An image with zoom, pan, and window and level. What lies over it moves with it.

import { h, setVars } from "../dom.js";
import { button } from "../parts.js";

const MOST_ZOOM = 16;
const ZOOM_STEP = 1.5;
const PAN_STEP = 0.1; // of the frame
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** The image on a canvas, and the sliders that set its window. */
function windowed(decoded) {
  const size = { width: decoded.naturalWidth, height: decoded.naturalHeight };
  const canvas = h("canvas.scan", { ...size, role: "img", "aria-label": "The image" });
  const context = canvas.getContext("2d");
  context.drawImage(decoded, 0, 0);
  const original = context.getImageData(0, 0, size.width, size.height).data;
  const draw = () => {
    const low = level.valueAsNumber - width.valueAsNumber / 2;
    const table = Uint8ClampedArray.from(
      { length: 256 },
      (_, value) => (256 * (value - low)) / width.valueAsNumber,
    );
    const pixels = original.map((value, place) => (place % 4 === 3 ? value : table[value]));
    context.putImageData(new ImageData(pixels, size.width), 0, 0);
  };
  const level = h("input", { type: "range", min: 0, max: 255, value: 128, oninput: draw });
  const width = h("input", { type: "range", min: 8, max: 400, value: 256, oninput: draw });
  const reset = () => {
    level.value = level.defaultValue;
    width.value = width.defaultValue;
    draw();
  };
  const adjust = (wider, higher) => {
    width.valueAsNumber += wider;
    level.valueAsNumber += higher;
    draw();
  };
  const sliders = [h("label.inline", "Level", level), h("label.inline", "Window", width)];
  return { canvas, sliders, reset, adjust };
}

/** The zoom, and the image's corner in shares of the frame. The image always fills the frame. */
class Camera {
  zoom = 1;
  left = 0;
  top = 0;

  constructor(frame) {
    this.frame = frame;
  }

  pan(right, down) {
    this.left = clamp(this.left + right, 1 - this.zoom, 0);
    this.top = clamp(this.top + down, 1 - this.zoom, 0);
    setVars(this.frame, { zoom: this.zoom, "left-share": this.left, "top-share": this.top });
    this.frame.classList.toggle("zoomed", this.zoom > 1);
  }

  /** The point of the frame stays where it is. */
  zoomBy(factor, [x, y] = [0.5, 0.5]) {
    const before = this.zoom;
    this.zoom = clamp(before * factor, 1, MOST_ZOOM);
    const growth = this.zoom / before - 1;
    this.pan((this.left - x) * growth, (this.top - y) * growth);
  }

  inFrame({ clientX, clientY }) {
    const { left, top, width, height } = this.frame.getBoundingClientRect();
    return [(clientX - left) / width, (clientY - top) / height];
  }

  inImage([x, y]) {
    return [(x - this.left) / this.zoom, (y - this.top) / this.zoom].map((each) =>
      clamp(each, 0, 1),
    );
  }
}

/** Calls `moved` for each move of the pointer, and `ended` when it is let go. */
export function followDrag(start, moved, ended = () => {}) {
  const drag = new AbortController();
  const { signal } = drag;
  let last = start;
  const onmove = (event) => {
    moved(event, event.clientX - last.clientX, event.clientY - last.clientY);
    last = event;
  };
  const onend = (event) => {
    drag.abort();
    ended(event);
  };
  addEventListener("pointermove", onmove, { signal });
  addEventListener("pointerup", onend, { signal });
  addEventListener("pointercancel", onend, { signal });
}

function steer(frame, camera, image, ondrag) {
  frame.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && document.activeElement !== frame) return; // the page scrolls
    event.preventDefault();
    camera.zoomBy(ZOOM_STEP ** (-Math.sign(event.deltaY) / 2), camera.inFrame(event));
  });
  frame.addEventListener("dblclick", (event) => camera.zoomBy(2, camera.inFrame(event)));
  frame.addEventListener("contextmenu", (event) => event.preventDefault());
  frame.addEventListener("pointerdown", (event) => {
    const pan = (_, right, down) =>
      camera.pan(right / frame.clientWidth, down / frame.clientHeight);
    if (event.button === 2) followDrag(event, (_, right, down) => image.adjust(right, down));
    else if (ondrag && !event.shiftKey) ondrag(event, camera);
    else followDrag(event, pan);
  });
  frame.addEventListener("keydown", (event) => {
    const factor = { "+": ZOOM_STEP, "=": ZOOM_STEP, "-": 1 / ZOOM_STEP, 0: 0 }[event.key];
    if (event.ctrlKey || event.metaKey) return;
    if (factor !== undefined) camera.zoomBy(factor);
    else if (event.key in ARROWS) camera.pan(...ARROWS[event.key].map((sign) => sign * PAN_STEP));
    else return;
    event.preventDefault();
  });
}

/** `layers` are laid over the image, and `tools` stand beside the viewer's own.

With `ondrag`, a drag is the caller's, and pans only with Shift.
*/
export function viewer(decoded, { layers = [], tools = [], ondrag } = {}) {
  const image = windowed(decoded);
  const frame = h(
    "div.frame",
    {
      tabindex: 0,
      role: "group",
      "aria-label": "Viewer: + and − zoom, the arrows pan",
      vars: { aspect: decoded.naturalWidth / decoded.naturalHeight },
    },
    h("div.stage", image.canvas, layers),
  );
  const camera = new Camera(frame);
  steer(frame, camera, image, ondrag);
  const reset = () => {
    camera.zoomBy(0);
    image.reset();
  };
  const bar = h(
    "div.actions.viewer-tools.on-screen",
    button("−", () => camera.zoomBy(1 / ZOOM_STEP), { "aria-label": "Zoom out" }, ".small"),
    button("+", () => camera.zoomBy(ZOOM_STEP), { "aria-label": "Zoom in" }, ".small"),
    image.sliders,
    button("Reset view", reset, {}, ".quiet.small"),
    tools,
  );
  return { element: h("div.viewer", h("div.backdrop", frame), bar), camera };
}
