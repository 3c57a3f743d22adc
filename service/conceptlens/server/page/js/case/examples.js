// Examples of each value of a supervised concept: the bundle's, or else the user's own images.

import { h } from "../dom.js";
import { openCase, ownCases } from "../images.js";
import { button, hint } from "../parts.js";
import { examples, picture } from "../pictures.js";
import { extremes } from "../concepts/extremes.js";
import { resultOf } from "../types/index.js";

const FOR_A_VALUE = 4;

/** `beside` is an image that isn't to be among them. */
export function valueExamples(model, concept, beside, signal) {
  if (model.capabilities.includes("examples"))
    return h(
      "div.value-examples.bundled.on-screen",
      h(
        "div.row-names",
        (concept.values ?? [{ name: "high" }, { name: "low" }]).map(({ name }) => h("span", name)),
      ),
      examples(model, concept, signal),
    );
  if (!concept.values) return h("div.value-examples.on-screen", extremes(model, concept));
  const cases = ownCases(model).filter((each) => each.image !== beside && each.prediction.familiar);
  if (!cases.length || !concept.reliable)
    return h(
      "div.value-examples.on-screen",
      hint("This model holds no real images. Add some of yours to see examples of each value."),
    );
  const own = (found) => resultOf(found.prediction, concept);
  const tile = (found) =>
    button(
      picture(found.thumbnail, found.image.name),
      () => openCase(found.image),
      { title: found.image.name },
      ".tile",
    );
  const line = ({ name }) => {
    const best = cases
      .filter((each) => own(each).value === name)
      .sort((a, b) => own(b).activation - own(a).activation);
    return [
      h("span", name),
      best.length ? h("div.tiles", best.slice(0, FOR_A_VALUE).map(tile)) : hint("none of yours"),
    ];
  };
  return h(
    "div.value-examples.own-images.on-screen",
    concept.values.map(line),
    hint("Your own images, as the model reads them."),
  );
}
