// Evidence over an image. Orange speaks for the label that is explained, and blue against it.

import { h } from "../dom.js";
import { dagger } from "../parts.js";
import { inImage, outlines, sumOf } from "./cells.js";

// As in the server's own maps.
const FOR = [230, 97, 1];
const AGAINST = [5, 113, 176];
const MOST_OPAQUE = 150;
const HEAT_SIDE = 256; // enlarged here, because a printer would show blocks
// Each part has a colour and a kind of line of its own. None is the blue of what speaks against.
const PART_COLOURS = ["#f58a35", "#ffe14d", "#ff7ad9", "#ffffff", "#8dff7a"];
const PART_DASHES = ["none", "7 4", "2 4", "12 4", "7 3 2 3"];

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

const pathThrough = (points) =>
  `M${points.map((point) => point.map((each) => each.toFixed(4))).join("L")}`;

/** Gives `outlines` for over the image, and `names` for beside it, where they hide no marker.

Each of `parts` has a concept, its cells and share, and attributes for both.
*/
export function regions(parts, region) {
  const paths = [];
  const names = [];
  for (const { concept, cells, share, attributes } of parts) {
    const loops = loopsOf(cells, share).map((loop) => loop.map((point) => inImage(region, point)));
    if (!loops.length) continue;
    const turn = names.length % PART_COLOURS.length;
    const vars = { part: PART_COLOURS[turn], dashes: PART_DASHES[turn] };
    const d = loops.map((loop) => `${pathThrough(loop)}Z`).join("");
    paths.push(h("path.halo", { d }), h("path.region", { d, vars, ...attributes }));
    const line = h(
      "svg",
      { viewBox: "0 0 28 10", "aria-hidden": true },
      h("path", { d: "M3,5H25" }),
    );
    names.push(h("span.region-name", { vars, ...attributes }, line, concept.name, dagger(concept)));
  }
  const box = { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true };
  return { outlines: h("svg.layer", box, paths), names };
}
