// Evidence over an image. Orange speaks for the label that is explained, and blue against it.

import { h } from "../dom.js";
import { dagger } from "../parts.js";
import { inImage, outlines, peak, sumOf } from "./cells.js";

// As in the server's own maps.
const FOR = [230, 97, 1];
const AGAINST = [5, 113, 176];
const MOST_OPAQUE = 150;
const HEAT_SIDE = 256; // enlarged here, because a printer would show blocks
const NAME_GAP = [0.5, 0.065]; // names nearer than this, in shares of the image, would overlap

/** `full` is the value that gets the full colour. */
export function heat(cells, region, full) {
  const pixels = cells
    .flat()
    .flatMap((value) => [
      ...(value > 0 ? FOR : AGAINST),
      MOST_OPAQUE * Math.min(Math.abs(value) / full, 1),
    ]);
  const small = h("canvas", { width: cells[0].length, height: cells.length });
  small
    .getContext("2d")
    .putImageData(new ImageData(Uint8ClampedArray.from(pixels), small.width), 0, 0);
  const canvas = h("canvas.layer.heat", { width: HEAT_SIDE, height: HEAT_SIDE });
  const [left, top, right, bottom] = region.map((share) => share * HEAT_SIDE);
  canvas.getContext("2d").drawImage(small, left, top, right - left, bottom - top);
  return canvas;
}

/** Around the cells that are half the concept's; or for a faint one, around its strongest. */
function loopsOf(cells, share) {
  const whole = sumOf(cells) / (share * cells.flat().length);
  return outlines(cells, Math.min(0.4 * whole, 0.5 * Math.max(...cells.flat())));
}

/** At the top of the outline that lies nearest to the peak, and clear of the names so far. */
function namePlace(loops, [peakX, peakY], taken) {
  const distance = (loop) => Math.min(...loop.map(([x, y]) => Math.hypot(x - peakX, y - peakY)));
  const loop = loops.reduce((best, each) => (distance(each) < distance(best) ? each : best));
  const isFree = ([x, y]) =>
    y > NAME_GAP[1] &&
    taken.every(([u, v]) => Math.abs(x - u) > NAME_GAP[0] || Math.abs(y - v) > NAME_GAP[1]);
  const fromTop = loop.toSorted((a, b) => a[1] - b[1]);
  const [x, y] = fromTop.at(-1);
  const below = [1, 2, 3, 4, 5].map((step) => [x, (y + step * 1.1 * NAME_GAP[1]) % 1]);
  return [...fromTop, ...below].find(isFree) ?? fromTop[0];
}

/** Outlines and names. Each of `parts` has a concept, its cells and share, and attributes for both. */
export function regions(parts, region) {
  const taken = [];
  const drawn = parts.flatMap(({ concept, cells, share, attributes }) => {
    const loops = loopsOf(cells, share).map((loop) => loop.map((point) => inImage(region, point)));
    if (!loops.length) return [];
    const d = loops.map(
      (loop) => `M${loop.map((point) => point.map((each) => each.toFixed(4))).join("L")}Z`,
    );
    const [x, y] = namePlace(loops, inImage(region, peak(cells)), taken);
    taken.push([x, y]);
    return {
      paths: [
        h("path.halo", { d: d.join("") }),
        h("path.region", { d: d.join(""), ...attributes }),
      ],
      name: h("span.region-name", { vars: { x, y }, ...attributes }, concept.name, dagger(concept)),
    };
  });
  const box = { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true };
  return [
    h(
      "svg.layer",
      box,
      drawn.map(({ paths }) => paths),
    ),
    drawn.map(({ name }) => name),
  ];
}
