// How often reviewers agreed with the model, week by week.

import { getJson } from "../api.js";
import { h } from "../dom.js";
import { card, hint, table } from "../parts.js";

const MOST_WEEKS = 26;

function rate(agreed, reviewed) {
  if (!reviewed) return "none reviewed";
  return h(
    "span.rate",
    h("span.track", h("span.bar", { vars: { to: agreed / reviewed } })),
    `${Math.round((100 * agreed) / reviewed)}% of ${reviewed}`,
  );
}

export async function agreementCard(model, signal) {
  const { weeks } = await getJson("cases/agreement", { version: model.version }, signal);
  if (!weeks.length) return hint("This version of the model has scored none of the stored cases.");
  const row = (week) => [
    week.start,
    week.cases.toLocaleString("en"),
    rate(week.drawn_agreed, week.drawn_reviewed),
    rate(week.agreed, week.reviewed),
  ];
  return card(
    "Agreement",
    table(
      ["Week of the study", "Cases", "Among those drawn", "Among all reviewed"],
      weeks.slice(-MOST_WEEKS).map(row),
    ),
    hint(
      "For the cases that this version scored, without those that can't be judged. Only the cases that were drawn at random are a fair sample.",
    ),
  );
}
