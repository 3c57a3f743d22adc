// "What would make this another label?" The answer moves the sliders.

import { postJson } from "../api.js";
import { fill, h } from "../dom.js";
import { count, labelText } from "../format.js";
import { failed, notice, waiting } from "../parts.js";
import { changed, watchAnew } from "../state.js";

const MARGIN = 0.1; // in logits

export function counterfactualForm(model, found, signal) {
  const { labels, predicted } = found.prediction;
  const goals = labels
    .map(({ name }) => ({ label: name, present: !predicted.includes(name) }))
    .filter((goal) => goal.present || model.task === "multilabel");
  const goalText = ({ label, present }) => `${present ? "" : "not "}${labelText(label)}`;
  const choice = h(
    "select",
    goals.map((goal) => h("option", goalText(goal))),
  );
  const answer = h("div.answer");

  let untilValuesChange;
  const forget = (untilNext) => {
    untilValuesChange = untilNext;
    fill(answer);
  };
  watchAnew(["values"], forget, signal);

  const onsubmit = async (event) => {
    event.preventDefault();
    const goal = goals[choice.selectedIndex];
    fill(answer, waiting("Searching"));
    try {
      const result = await postJson(
        "counterfactual",
        model,
        found.image,
        { ...goal, margin: MARGIN },
        untilValuesChange,
      );
      found.values = new Map(result.changes.map(({ id, after }) => [id, after]));
      changed("values");
      const text = result.found
        ? `The least change that makes this ${goalText(goal)}, by ${result.margin} in the logit, moves ${count(result.changes.length, "concept")}.`
        : `No change within the training range makes this ${goalText(goal)}.`;
      fill(answer, notice(result.found ? "info" : "warning", text));
    } catch (error) {
      if (error.name !== "AbortError") fill(answer, failed(error));
    }
  };
  return [
    h(
      "form.actions.on-screen",
      { onsubmit },
      h("label.inline", "What would make this", choice),
      h("button", "Find the least change"),
    ),
    answer,
  ];
}
