// One stored case, with the buttons and keys that judge it.

import { getJson, modelPath } from "../api.js";
import { answerInWords } from "../case/answer.js";
import { caseSheet, PREVIEW_SIDE, printButton } from "../case/view.js";
import { fill, h } from "../dom.js";
import { labelsText } from "../format.js";
import { button, failed, heading, loaded, notice } from "../parts.js";
import { preview } from "../pictures.js";
import { viewer } from "../viewer/viewer.js";
import { dateText, drawnTag, stateText } from "./list.js";
import { agreeing, askForVerdict, sendVerdict } from "./verdict.js";

/** With the answer that the case got then. Only that version of the model can explain it. */
async function sheet(stored, served, signal) {
  if (!stored.prediction) {
    const answer = h("div.verdict.unassessed", h("strong", stored.headline), h("p", stored.why_not));
    return h("section.card.answer-card", { "aria-label": "Answer" }, answer);
  }
  const found = { image: { stored: stored.id }, prediction: stored.prediction, values: new Map() };
  try {
    const model = await getJson(
      modelPath({ name: stored.model }),
      { version: stored.version },
      signal,
    );
    return await caseSheet(model, found, signal);
  } catch (error) {
    if (error.code !== "not_found") throw error;
  }
  const absent = `${stored.model} ${stored.version} isn't served, so its evidence can't be shown.`;
  return h(
    "div.glance.case",
    h(
      "section.card.answer-card",
      { "aria-label": "Answer" },
      answerInWords(found),
      notice("info", absent),
    ),
    h("section.image", viewer(await preview(served, found.image, PREVIEW_SIDE, signal)).element),
  );
}

function verdictLine({ who, when, labels, note, agrees }) {
  const names = Object.keys(labels);
  let said = labelsText(names.filter((name) => labels[name])) || "no finding";
  const blank = names.filter((name) => labels[name] === null);
  if (blank.length === names.length) said = "it can't be judged";
  else if (blank.length) said += ` (not judged: ${labelsText(blank)})`;
  const time = new Date(when).toLocaleString();
  return h(
    "li",
    h("strong", who),
    `, ${time}, ${agrees ? "agreed" : "corrected"}: ${said}. ${note}`,
  );
}

function actionsFor(stored, { queue, store, open }, signal) {
  const go = async (step) => open(await queue.neighbour(stored.id, step, signal));
  const ask = async (title, ticked) => (await askForVerdict(stored, store, title, ticked)) && go(1);
  const agree = async () => {
    // Left open, the uncertain labels would be missing from every later measurement.
    if (stored.uncertain.length) return ask("Decide what is uncertain", stored.findings);
    await sendVerdict(stored, agreeing(stored));
    return go(1);
  };
  const verdicts = {
    a: ["Agree", agree],
    d: ["Disagree", () => ask("What does it show?", [])],
    ...(store.task !== "exclusive" && {
      m: ["Add a missed finding", () => ask("What was missed?", stored.findings)],
    }),
  };
  return {
    ...(!["unscored", "replaced"].includes(stored.state) && verdicts),
    p: ["Previous", () => go(-1)],
    n: ["Next", () => go(1)],
    l: ["List", () => open(null)],
  };
}

export async function review(id, context, signal) {
  const stored = await getJson(`cases/${id}`, {}, signal);
  const actions = actionsFor(stored, context, signal);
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
          failed(error, () => context.open(id)),
        );
    }
    busy = false;
  };
  const onkeydown = (event) => {
    const key = event.key.toLowerCase();
    const typing = event.target.closest(
      "dialog, select, textarea, input:not([type=range], [type=checkbox])",
    );
    if (typing || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
    if (!Object.hasOwn(actions, key)) return;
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
    const content = await sheet(stored, context.model, signal);
    shown = true;
    return content;
  };
  const about = [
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
    stored.report?.problem && notice("error", `The study's report failed. ${stored.report.problem}`),
    stored.verdicts.length > 0 && h("ul.verdicts", stored.verdicts.map(verdictLine)),
    loaded("Reading the image", load),
  );
}
