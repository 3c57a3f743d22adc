// The worklist's filters and table.

import { fill, h } from "../dom.js";
import { answerText, count, labelsText, labelText } from "../format.js";
import { button, choice, empty, heading, hint, loaded, table } from "../parts.js";
import { changed, watchAnew } from "../state.js";

const ANSWERS = [
  ["answer:finding", "Any finding"],
  ["answer:uncertain", "Uncertain"],
  ["answer:none", "No finding"],
  ["answer:unassessed", "Not assessed"],
];
const STATES = [
  ["", "Any"],
  ["open", "Open"],
  ["agreed", "Agreed"],
  ["corrected", "Corrected"],
];
const ORDERS = [
  ["date", "Date"],
  ["doubt", "Doubt"],
  ["finding", "Score"],
  ["state", "State"],
];

export const dateText = (date) => date.slice(0, 16).replace("T", " ");

export const drawnTag = () =>
  h("span.tag.done", { title: "Drawn at random. These cases measure the model." }, "drawn");

function filterBar({ filters }, store) {
  const set = (values) => {
    Object.assign(filters, values);
    changed("filters");
  };
  const setAnswer = (value) => {
    const [, key, wanted] = value.match(/^(\w*):?(.*)$/s);
    set({ answer: "", finding: "", ...(key && { [key]: wanted }) });
  };
  const answers = [
    ["", "Any"],
    ...ANSWERS,
    ...store.labels.map((name) => [`finding:${name}`, labelText(name)]),
  ];
  const answer = filters.finding ? `finding:${filters.finding}` : `answer:${filters.answer}`;
  const day = (key) =>
    h("input.small", {
      type: "date",
      value: filters[key],
      onchange: (event) => set({ [key]: event.target.value }),
    });
  const tick = (key, value) =>
    h("input", {
      type: "checkbox",
      checked: Boolean(filters[key]),
      onchange: (event) => set({ [key]: event.target.checked && value }),
    });
  const labelled = (...content) => h("label.inline", content);
  return h(
    "div.actions.filters.on-screen",
    labelled("Answer", choice(answers, answer, setAnswer)),
    labelled(
      "State",
      choice(STATES, filters.state, (state) => set({ state })),
    ),
    labelled("From", day("since")),
    labelled("To", day("until")),
    labelled(tick("drawn", "true"), "Only those drawn"),
    labelled(
      "Sort by",
      choice(ORDERS, filters.sort, (sort) => set({ sort })),
    ),
    labelled(tick("order", "ascending"), "Lowest first"),
  );
}

function row(each, open) {
  return [
    button(
      each.name || `Case ${each.id}`,
      () => open(each.id),
      { "data-key": each.id },
      ".link-button",
    ),
    dateText(each.date),
    [
      answerText(each),
      each.findings.length > 0 &&
        each.uncertain.length > 0 &&
        hint(`Uncertain: ${labelsText(each.uncertain)}`),
    ],
    each.assessed && each.score.toFixed(2),
    each.assessed && each.doubt.toFixed(2),
    [each.state, " ", each.drawn && drawnTag()],
  ];
}

function stepWithArrows(event) {
  const current = event.target.closest("tr");
  const next = { ArrowDown: current?.nextSibling, ArrowUp: current?.previousSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.querySelector("button").focus();
}

const meaningOfScore = ({ task }) =>
  task === "exclusive"
    ? "Score is the answer's probability."
    : "Score ranks the cases by how likely any finding is. It isn't the answer's probability.";

async function rows(queue, store, open, signal, takesFocus) {
  await queue.restart(signal);
  if (!queue.total) return empty("No case fits these filters");
  const section = h("section.card.cases", { "aria-label": "Cases", onkeydown: stepWithArrows });
  const more = () => queue.more(signal).then(show);
  const show = () =>
    fill(
      section,
      hint(count(queue.total, "case")),
      table(
        ["Case", "Date", "Answer", "Score", "Doubt", "State"],
        queue.cases.map((each) => row(each, open)),
      ),
      queue.next && button("Show more", more, { "data-key": "more" }, ".small"),
      hint(`${meaningOfScore(store)} Doubt is 1 on the edge of a decision.`),
    );
  show();
  const first =
    section.querySelector(`[data-key="${queue.last}"]`) ?? section.querySelector("td button");
  if (takesFocus) setTimeout(() => first.focus({ preventScroll: true }));
  return section;
}

export function caseList(queue, store, open, signal) {
  const place = h("div");
  let isFirst = true;
  const show = (untilNext) => {
    const takesFocus = isFirst;
    isFirst = false;
    fill(
      place,
      loaded("Loading the cases", () => rows(queue, store, open, untilNext, takesFocus)),
    );
  };
  watchAnew(["filters"], show, signal);
  const subtitle = `${Math.round(100 * store.review_share)}% of all cases are drawn at random. Review every one of those, flagged or not: only they can show what the model misses.`;
  return [heading("Worklist", subtitle), filterBar(queue, store), place];
}
