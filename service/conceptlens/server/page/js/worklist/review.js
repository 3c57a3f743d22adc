// One stored case, with the buttons and keys that judge it.

import { getJson, modelPath } from "../api.js";
import { answerInWords } from "../case/answer.js";
import { forgetValues, restoredValues } from "../case/corrections.js";
import { caseSheet, PREVIEW_SIDE, printButton } from "../case/view.js";
import { fill, h } from "../dom.js";
import { button, emptyView, failed, heading, hint, loaded, notice } from "../parts.js";
import { preview } from "../pictures.js";
import { changed } from "../state.js";
import { isShortcut } from "../values.js";
import { viewer } from "../viewer/viewer.js";
import { dateText, drawnTag, stateText } from "./list.js";
import { agreeing, askForVerdict, sendVerdict, verdictLine } from "./verdict.js";

const modelOf = (stored) => ({ name: stored.model, version: stored.version });

/** With the answer that the case got then. Only that version of the model can explain it. */
async function sheet(stored, found, served, signal) {
  if (!stored.prediction) {
    const answer = h(
      "div.verdict.unassessed",
      h("strong", stored.headline),
      h("p", stored.why_not),
    );
    return h("section.card.answer-card", { "aria-label": "Answer" }, answer);
  }
  try {
    const model = await getJson(modelPath(modelOf(stored)), { version: stored.version }, signal);
    return await caseSheet(model, found, signal);
  } catch (error) {
    if (error.code !== "not_found") throw error;
  }
  const absent = `${stored.model} ${stored.version} isn't served, so its evidence can't be shown.`;
  return h(
    "div.glance.case",
    h(
      "section.card.answer-card.beside",
      { "aria-label": "Answer" },
      answerInWords(found),
      notice("info", absent),
    ),
    h("section.image", viewer(await preview(served, found.image, PREVIEW_SIDE, signal)).element),
  );
}

function actionsFor(stored, found, { queue, store, open }, signal) {
  const go = async (step) => open(await queue.neighbour(stored.id, step, signal));
  const latest = stored.verdicts.at(-1);
  const done = () => {
    forgetValues(modelOf(stored), found.image);
    return go(1);
  };
  const verdict = (labels) => ({
    labels,
    concepts: Object.fromEntries(found.values),
    note: latest?.note ?? "",
  });
  const ask = async (title, labels, more) =>
    (await askForVerdict(stored, store, { title, start: verdict(labels), ...more })) && done();
  /** What the reviewer's values make of it, if that is another answer. */
  const corrected = async () => {
    await found.settled;
    const { findings } = found.prediction.assessment;
    if (`${findings}` === `${stored.findings}`) return null;
    return Object.fromEntries(
      Object.keys(agreeing(stored)).map((name) => [name, findings.includes(name)]),
    );
  };
  const agree = async () => {
    const labels = await corrected();
    if (labels) return ask("Your values give another answer", labels);
    if (latest) return ask("Replace the verdict?", { ...latest.labels, ...agreeing(stored) });
    // Left open, the uncertain labels would be missing from every later measurement.
    if (stored.uncertain.length || !stored.assessed)
      return ask("Decide what the model left open", agreeing(stored));
    try {
      await sendVerdict(stored, verdict(agreeing(stored)));
    } catch (error) {
      if (error.code !== "stale") throw error;
      return ask("Replace the verdict?", agreeing(stored), { isStale: true });
    }
    return done();
  };
  const nothing = Object.fromEntries(Object.keys(agreeing(stored)).map((name) => [name, false]));
  const disagree = async () =>
    ask("What does it show?", (await corrected()) ?? latest?.labels ?? nothing, {
      disagrees: true,
    });
  const verdicts = {
    a: ["Agree", agree],
    d: ["Disagree", disagree],
    ...(store.task !== "exclusive" && {
      m: [
        "Add a missed finding",
        () => ask("What was missed?", latest?.labels ?? agreeing(stored), { disagrees: true }),
      ],
    }),
  };
  return {
    ...(!["unscored", "replaced"].includes(stored.state) && verdicts),
    p: ["Previous", () => go(-1)],
    n: ["Next", () => go(1)],
    l: ["List", () => open(null)],
  };
}

function deleted(id, error, { queue, open }, signal) {
  const next = async () => open(await queue.neighbour(id, 1, signal));
  const ways = [button("Next case", next, {}, ".primary"), button("List", () => open(null))];
  return emptyView("This case is gone", hint(error.message), h("div.actions", ways));
}

export async function review(id, context, signal) {
  if (!context.queue.cases) await context.queue.restart(signal);
  let stored;
  try {
    stored = await getJson(`cases/${id}`, {}, signal);
  } catch (error) {
    if (!["not_found", "invalid_request"].includes(error.code)) throw error;
    return deleted(id, error, context, signal);
  }
  const image = { stored: id };
  const values = restoredValues(modelOf(stored), image, stored.verdicts.at(-1)?.concepts);
  const found = { image, prediction: stored.prediction, values };
  const actions = actionsFor(stored, found, context, signal);
  const problem = h("div");
  let shown = false;
  let busy = false;
  const act = async (key) => {
    // A case can't be judged before it has been seen.
    if (busy || (!shown && "adm".includes(key))) return;
    busy = true;
    try {
      await actions[key][1]();
    } catch (error) {
      if (error.name !== "AbortError")
        fill(
          problem,
          failed(error, () => changed("view")),
        );
    }
    busy = false;
  };
  const onkeydown = (event) => {
    const key = event.key.toLowerCase();
    if (!isShortcut(event) || !Object.hasOwn(actions, key)) return;
    event.preventDefault();
    act(key);
  };
  addEventListener("keydown", onkeydown, { signal });
  const control = ([key, [text]]) =>
    button(
      [text, " ", h("kbd", { "aria-hidden": true }, key.toUpperCase())],
      () => act(key),
      { "aria-keyshortcuts": key },
      { a: ".primary", d: "", m: "" }[key] ?? ".quiet",
    );
  const load = async () => {
    const content = await sheet(stored, found, context.model, signal);
    shown = true;
    return content;
  };
  const about = [
    `case ${id}`,
    dateText(stored.date),
    stored.station,
    `${stored.model} ${stored.version}`,
    stateText(stored.state),
    stored.report && `report ${stored.report.state}`,
  ];
  return h(
    "div.stack.tight",
    heading(
      stored.name || `Case ${id}`,
      [about.filter(Boolean).join(" · "), " ", stored.drawn && drawnTag()],
      printButton(),
    ),
    h(
      "div.actions.toolbar.on-screen",
      { role: "group", "aria-label": "Verdict" },
      Object.entries(actions).map(control),
    ),
    problem,
    stored.state === "replaced" &&
      notice("warning", "This image was sent again, changed. Its report speaks of the new case."),
    stored.report?.problem &&
      notice("error", `The study's report failed. ${stored.report.problem}`),
    stored.verdicts.length > 0 && h("ul.verdicts", stored.verdicts.map(verdictLine)),
    loaded("Reading the image", load),
  );
}
