// Evidence over an image. Orange speaks for the label that is explained, and blue against it.

import { h } from "../dom.js";
import { dagger } from "../parts.js";
import { inImage, outlines, peak, sumOf } from "./cells.js";

// As in the server's own maps.
const FOR = [230, 97, 1];
const AGAINST = [5, 113, 176];
const MOST_OPAQUE = 150;
const HEAT_SIDE = 256; // enlarged here, because a printer would show blocks
const NAME_ROWS = 14; // each is higher than a name, also on a phone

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

const nearestPoint = (points, [x, y]) => {
  const distance = ([u, v]) => Math.hypot(u - x, v - y);
  return points.reduce((best, each) => (distance(each) < distance(best) ? each : best));
};

/** Of the free rows, the one that hides the least evidence, and then one at the edge near `y`. */
function rowForName(freeRows, allLoops, y) {
  const crosses = (loop, row) =>
    loop.some(([, v]) => v > row / NAME_ROWS) && loop.some(([, v]) => v < (row + 1) / NAME_ROWS);
  const cost = (row) => {
    const middle = (row + 0.5) / NAME_ROWS;
    const hidden = allLoops.filter((loop) => crosses(loop, row)).length;
    return hidden + Math.min(middle, 1 - middle) + 0.3 * Math.abs(middle - y);
  };
  return freeRows.toSorted((a, b) => cost(a) - cost(b))[0];
}

const pathThrough = (points) =>
  `M${points.map((point) => point.map((each) => each.toFixed(4))).join("L")}`;

/** Outlines and names. Each of `parts` has a concept, its cells and share, and attributes for both. */
export function regions(parts, region) {
  const outlined = parts
    .map((part) => ({
      ...part,
      loops: loopsOf(part.cells, part.share).map((loop) =>
        loop.map((point) => inImage(region, point)),
      ),
    }))
    .filter(({ loops }) => loops.length);
  const allLoops = outlined.flatMap(({ loops }) => loops);
  const freeRows = new Set(Array(NAME_ROWS).keys());
  const paths = [];
  const names = [];
  for (const { concept, cells, loops, attributes } of outlined) {
    const d = loops.map((loop) => `${pathThrough(loop)}Z`).join("");
    paths.push(h("path.halo", { d }), h("path.region", { d, ...attributes }));
    if (!freeRows.size) continue;
    // A peak may lie in the padding around the image.
    const [x, peakY] = inImage(region, peak(cells)).map((share) => Math.min(Math.max(share, 0), 1));
    const row = rowForName([...freeRows], allLoops, peakY);
    freeRows.delete(row);
    const y = (row + 0.5) / NAME_ROWS;
    const besidePeak = nearestPoint(loops.flat(), [x, peakY]);
    const mainLoop = loops.find((loop) => loop.includes(besidePeak));
    paths.push(h("path.leader", { d: pathThrough([nearestPoint(mainLoop, [x, y]), [x, y]]) }));
    names.push(
      h("span.region-name", { vars: { x, y }, ...attributes }, concept.name, dagger(concept)),
    );
  }
  const box = { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true };
  return [h("svg.layer", box, paths), names];
}
