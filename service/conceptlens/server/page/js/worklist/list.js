// The worklist's filters and table.

import { getJson } from "../api.js";
import { fill, h } from "../dom.js";
import { count, labelsText, labelText } from "../format.js";
import { button, choice, empty, heading, hint, loaded, notice, table } from "../parts.js";
import { changed, watchAnew } from "../state.js";

const ANSWERS = [
  ["answer:finding", "Any finding"],
  ["answer:uncertain", "Uncertain"],
  ["answer:none", "No finding"],
  ["answer:unassessed", "Not assessed"],
  ["answer:failed", "Failed"],
];
const STATES = [
  ["", "Any"],
  ["open", "Open"],
  ["agreed", "Agreed"],
  ["corrected", "Corrected"],
  ["undecided", "Can't be judged"],
  ["unscored", "Not scored"],
  ["replaced", "Replaced"],
];
const ORDERS = [
  ["date", "Date"],
  ["doubt", "Doubt"],
  ["finding", "Score"],
  ["state", "State"],
];

export const dateText = (date) => date.slice(0, 16).replace("T", " ");

export const stateText = (state) => STATES.find(([value]) => value === state)[1].toLowerCase();

export const drawnTag = () =>
  h("span.tag.done", { title: "Drawn at random. These cases measure the model." }, "drawn");

function filterBar(queue, store) {
  const { filters } = queue;
  const set = (values) => {
    queue.refilter(values);
    changed("filters");
  };
  const states = choice(STATES, filters.state, (state) => set({ state }));
  const setAnswer = (value) => {
    const [, key, wanted] = value.match(/^(\w*):?(.*)$/s);
    // An image that wasn't scored is never open, so that filter would hide it.
    const hidesSome = ["failed", "unassessed"].includes(wanted) && states.value === "open";
    if (hidesSome) states.value = "";
    set({ state: states.value, answer: "", finding: "", ...(key && { [key]: wanted }) });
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
      min: "1900-01-01", // a year that is half typed lies before it
      max: "9999-12-31",
      onchange: ({ target }) => target.validity.valid && set({ [key]: target.value }),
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
    labelled("State", states),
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
    [
      button(each.name || "No name", () => open(each.id), { "data-key": each.id }, ".link-button"),
      hint(`Case ${each.id}`),
    ],
    dateText(each.date),
    [
      labelText(each.headline),
      each.why_not && hint(each.why_not),
      each.findings.length > 0 &&
        each.uncertain.length > 0 &&
        hint(`Uncertain: ${labelsText(each.uncertain)}`),
    ],
    each.assessed && each.score.toFixed(2),
    each.assessed && each.doubt.toFixed(2),
    [stateText(each.state), " ", each.drawn && drawnTag()],
  ];
}

function stepWithArrows(event) {
  const current = event.target.closest("tr");
  const next = { ArrowDown: current?.nextSibling, ArrowUp: current?.previousSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.querySelector("button").focus();
}

function meaningOfScore({ task }, { finding }) {
  if (finding) return `Score is the probability of ${labelText(finding)}.`;
  if (task === "exclusive") return "Score is the answer's probability.";
  return "Score ranks the cases by how likely any finding is. It isn't the answer's probability.";
}

async function rows(queue, store, { open, remember }, signal, takesFocus) {
  remember();
  await queue.restart(signal);
  if (!queue.total) return empty("No case fits these filters");
  const section = h("section.card.cases", { "aria-label": "Cases", onkeydown: stepWithArrows });
  const more = () => queue.more(signal).then(remember).then(show);
  const show = () =>
    fill(
      section,
      hint(count(queue.total, "case")),
      table(
        ["Accession number or file", "Date", "Answer", "Score", "Doubt", "State"],
        queue.cases.map((each) => row(each, open)),
      ),
      queue.next && button("Show more", more, { "data-key": "more" }, ".small"),
      hint(`${meaningOfScore(store, queue.filters)} Doubt is 1 on the edge of a decision.`),
    );
  show();
  const first =
    section.querySelector(`[data-key="${queue.last}"]`) ?? section.querySelector("td button");
  if (takesFocus) setTimeout(() => first.focus({ preventScroll: !queue.last }));
  return section;
}

/** What has gone wrong, whatever the filters are. */
async function troubles(queue, { open, remember }, signal) {
  const store = await getJson("cases/store", {}, signal);
  const showFailed = () => {
    const none = { finding: "", since: "", until: "", drawn: "" };
    queue.refilter({ ...none, answer: "failed", state: "unscored" });
    remember();
    changed("view");
  };
  const report = ({ case: id, name, problem }) =>
    h(
      "li",
      id ? button(name || `Case ${id}`, () => open(id), {}, ".link-button") : "A withdrawn study",
      `: ${problem}`,
    );
  return [
    store.failed_images > 0 &&
      notice(
        "error",
        h("span", `${count(store.failed_images, "image")} failed.`),
        button("Show", showFailed, { "aria-label": "Show the failed images" }, ".small"),
      ),
    store.failed_reports > 0 &&
      notice(
        "error",
        h(
          "div",
          `The PACS lacks the results of ${count(store.failed_reports, "examination")}. They are tried again.`,
          h("ul.verdicts", store.first_failed_reports.map(report)),
        ),
      ),
    store.waiting_images > 0 &&
      notice("info", `Waiting to be scored: ${count(store.waiting_images, "image")}.`),
  ];
}

/** `moves` can `open` a case, and `remember` the list's state in the address. */
export function caseList(queue, store, moves, signal) {
  const place = h("div");
  let isFirst = true;
  const show = (untilNext) => {
    const takesFocus = isFirst;
    isFirst = false;
    fill(
      place,
      loaded("Loading the cases", () => rows(queue, store, moves, untilNext, takesFocus)),
    );
  };
  watchAnew(["filters"], show, signal);
  const subtitle = `${Math.round(100 * store.review_share)}% of all cases are drawn at random. Review every one of those, flagged or not: only they can show what the model misses.`;
  const notices = h("div.stack.tight.troubles");
  troubles(queue, moves, signal).then(
    (found) => fill(notices, found),
    () => {}, // the list below shows the same error
  );
  return h("div.stack", heading("Worklist", subtitle), notices, filterBar(queue, store), place);
}
