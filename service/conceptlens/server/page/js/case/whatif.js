// Concepts set by hand, with the picture and the probabilities that follow from them.

import { fill, h } from "../dom.js";
import { labelsText, verdictText } from "../format.js";
import { ownValue, valueText } from "../types/index.js";
import { button, card, failed, hint, notice } from "../parts.js";
import { picture, pngUrl, synthetic } from "../pictures.js";
import { changed, watch } from "../state.js";
import { keepingUp, keepValues, withValues } from "./corrections.js";
import { counterfactualForm } from "./counterfactual.js";
import { probabilities } from "./probabilities.js";
import { slider } from "./sliders.js";

const PICTURE_SIDE = 384;

/** The prediction and its picture. A model that doesn't draw keeps the image as it is. */
async function intervene(model, found, preview, signal) {
  const prediction = await withValues(model, found, { size: PICTURE_SIDE, picture: true }, signal);
  return [prediction, prediction.image_png ? pngUrl(prediction.image_png) : preview];
}

function outcome(model, found, prediction, src, preview) {
  const altered = prediction !== found.prediction;
  const change = ({ id, after }) => {
    const concept = model.concepts.find((each) => each.id === id);
    return h(
      "li",
      `${concept.name}: ${valueText(concept, ownValue(found, concept))} → ${valueText(concept, after)}`,
    );
  };
  const redrawn = Boolean(prediction.picture_score);
  let caption = h("figcaption", altered ? "Unchanged: only the numbers move." : "Unchanged.");
  if (redrawn) caption = synthetic("Altered.");
  else if (found.image.origin === "sample") caption = synthetic("Unchanged.");
  return [
    h(
      "div.result",
      h(
        "div.before-after",
        redrawn && h("figure", picture(preview, "The image as it is"), h("figcaption", "Before.")),
        h(
          "figure",
          picture(src, redrawn ? "The image with the concepts changed" : "The image"),
          caption,
        ),
      ),
      h(
        "div.verdict",
        h("strong.long", verdictText(prediction)),
        altered
          ? h("ul.changes", prediction.changes.map(change))
          : hint("Move a slider to see what changes."),
        prediction.warnings.some(({ code }) => code === "picture_disagrees") &&
          notice(
            "warning",
            `Given this picture as a new image, the model says: ${labelsText(prediction.picture_score.predicted) || "no finding"}.`,
          ),
      ),
    ),
    model.labels.length > 0 && probabilities(prediction, { before: found.prediction }),
  ];
}

export function whatIfCard(model, found, preview, signal) {
  const shown = h("div.outcome.stack.tight", { tabindex: 0 });
  const moved = () => changed("values");
  const reset = () => {
    found.values.clear();
    moved();
  };
  const section = card(
    "What if?",
    h(
      "div.pair",
      h(
        "div.stack.tight.controls",
        model.capabilities.includes("counterfactual") && counterfactualForm(model, found, signal),
        h(
          "div.sliders",
          model.concepts.map((concept) => slider(found, concept, moved, signal)),
        ),
        h(
          "div.spread.on-screen",
          hint("Sliders span what the model saw in training. The tick is this image's own value."),
          button("Reset", reset, {}, ".small"),
        ),
      ),
      shown,
    ),
  );
  const update = keepingUp(async () => {
    shown.ariaBusy = "true";
    keepValues(model, found);
    section.classList.toggle("on-screen", !found.values.size);
    try {
      const [prediction, src] = found.values.size
        ? await intervene(model, found, preview, signal)
        : [found.prediction, preview];
      await picture(src, "").decode(); // or the picture would blink while a slider moves
      fill(shown, outcome(model, found, prediction, src, preview));
    } catch (error) {
      if (error.name !== "AbortError") fill(shown, failed(error, update));
    }
    shown.ariaBusy = "false";
  });
  section.classList.add("what-if");
  watch(["values"], update, signal);
  return section;
}
