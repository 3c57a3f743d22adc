// What paper needs in place of the screen's buttons: every finding, with all of its reasons.

import { h } from "../dom.js";
import { labelText, signed } from "../format.js";
import { dagger } from "../parts.js";
import { ownValue, typeOf } from "../types/index.js";
import { standing } from "./answer.js";
import { evidenceFor } from "./explained.js";

export function everyFinding(model, found) {
  const { findings, uncertain } = found.prediction.assessment;
  const notes = new Set();
  const reason = ({ concept, amount }, place, all) => {
    if (concept.note) notes.add(`${concept.name}: ${concept.note}`);
    const level = typeOf(concept).level(concept, ownValue(found, concept));
    return [
      labelText(concept.name),
      dagger(concept),
      `, ${level} (${signed(amount)})${place + 1 < all.length ? ";" : "."} `,
    ];
  };
  const line = (name) => {
    const label = found.prediction.labels.find((each) => each.name === name);
    return h(
      "li",
      h("strong", `${uncertain.includes(name) ? "Uncertain: " : ""}${labelText(name)}`),
      `, ${standing(label)}: `,
      evidenceFor(model, found, label)
        .filter(({ amount }) => amount > 0)
        .map(reason),
    );
  };
  const lines = [...findings, ...uncertain].map(line);
  return h(
    "ul.every-finding",
    lines,
    [...notes].map((note) => h("li.hint", note)),
  );
}
