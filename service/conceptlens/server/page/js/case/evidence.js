// The image, with the evidence for the label that is explained.

import { fill, h } from "../dom.js";
import { labelText } from "../format.js";
import { hint, isSupervised } from "../parts.js";
import { synthetic } from "../pictures.js";
import { watch } from "../state.js";
import { mapsShowParts, resultOf } from "../types/index.js";
import { scaled } from "../viewer/cells.js";
import { heat, regions } from "../viewer/layers.js";
import { viewer } from "../viewer/viewer.js";
import { evidenceFor, explainedLabel, pointable } from "./explained.js";

const LEAST_FULL_COLOUR = 0.05; // in logits, so that a map with next to nothing looks that way

/** The cells of a concept's contribution to the label. */
export function contributionCells(maps, concept, label) {
  const cells = maps.concept_cells[concept.id];
  if (!isSupervised(concept)) return scaled(cells, concept.weights[label.name]);
  const total = cells.flat().reduce((sum, cell) => sum + cell);
  return scaled(cells, total ? label.contributions[concept.id] / total : 0);
}

function outlined(model, found, maps, label) {
  const mapped = evidenceFor(model, found, label).filter(({ concept }) => concept.has_map);
  const parts = mapped.map(({ concept }) => ({
    concept,
    cells: maps.concept_cells[concept.id],
    share: resultOf(found.prediction, concept).share,
    attributes: pointable(found, concept),
  }));
  return regions(parts, maps.region);
}

/** Of the concept that is pointed at, or of them all, on one scale. */
function tinted(model, found, maps, label) {
  const mapped = model.concepts.filter((concept) => concept.has_map);
  const each = mapped.map((concept) => contributionCells(maps, concept, label));
  const all = each[0].map((values, row) =>
    values.map((_, column) => each.reduce((sum, cells) => sum + cells[row][column], 0)),
  );
  const full = Math.max(LEAST_FULL_COLOUR, ...all.flat().map(Math.abs));
  const pointed = each[mapped.findIndex(({ id }) => id === found.pointed)];
  return heat(pointed ?? all, maps.region, full);
}

function legend(model, maps, label) {
  if (!maps) return hint("This model's concepts aren't sums over regions, so it has no map.");
  if (!label) return hint("Nothing is marked, because no finding is being explained.");
  const name = labelText(label.name);
  if (mapsShowParts(model)) return h("span", `Outlined, for ${name}:`);
  return [h("span.key.for", `speaks for ${name}`), h("span.key.against", "speaks against it")];
}

/** `maps` is what /locate gives with `split`, or null. */
export function evidenceViewer(model, found, decoded, maps, signal) {
  const layer = h("div.layer.evidence");
  const keys = h("div.legend");
  const onchange = (event) => (layer.hidden = !event.target.checked);
  const toggle = h(
    "label.inline",
    h("input", { type: "checkbox", checked: true, onchange }),
    "Evidence",
  );
  const hasRegions = mapsShowParts(model);
  const show = () => {
    const label = explainedLabel(found);
    const opened = model.concepts.find(({ id }) => id === found.opened);
    // A tint would change the very colours that an expert is to check.
    if (opened?.has_map) {
      const cells = maps.concept_cells[opened.id].map((row) => row.map(Math.abs));
      fill(layer, regions([{ concept: opened, cells, share: 0 }], maps.region).outlines);
      return fill(keys, `Outlined: where ${labelText(opened.name)} was read`);
    }
    if (model.concepts.every(isSupervised)) {
      fill(layer);
      return fill(keys, hint("Press a concept to see where it was read."));
    }
    const parts = maps && label && hasRegions ? outlined(model, found, maps, label) : null;
    fill(layer, parts ? parts.outlines : maps && label && tinted(model, found, maps, label));
    fill(keys, legend(model, maps, label), parts?.names);
  };
  watch(hasRegions ? ["label"] : ["label", "pointed"], show, signal);
  const side = model.preprocessing.size;
  const seen = `The model sees ${side} × ${side} px.`;
  return h(
    "section.image",
    { "aria-label": "Image" },
    h(
      "figure",
      viewer(decoded, { layers: layer, tools: maps && toggle }).element,
      h("div.spread", keys, found.image.origin === "sample" ? synthetic(seen) : hint(seen)),
    ),
  );
}
