// Small pieces that every view uses.

import { fill, h } from "./dom.js";
import { labelText } from "./format.js";

export const button = (text, onclick, attributes = {}, look = "") =>
  h(`button${look}`, { type: "button", onclick, ...attributes }, text);

export const card = (title, ...body) =>
  h("section.card", { "aria-label": title }, h("h2", title), body);

export const hint = (...text) => h("p.hint", text);

export const field = (name, control, help) =>
  h("div.field", h("label", h("span", name), control), help && hint(help));

export const heading = (title, subtitle, ...actions) =>
  h("header.heading", h("div", h("h1", title), hint(subtitle)), actions);

export const empty = (title, ...body) => h("div.empty", h("h2", title), body);

/** For a view that has nothing else to show. */
export const emptyView = (title, ...body) => h("div.empty", h("h1", title), body);

/** `kind` is info, warning or error. */
export const notice = (kind, ...body) =>
  h(`div.notice.${kind}`, { role: kind === "error" ? "alert" : "status" }, h("div", body));

export const waiting = (text) => h("p.waiting", { role: "status" }, text);

export const failed = (error, retry) =>
  notice("error", h("span", error.message), retry && button("Try again", retry, {}, ".small"));

export const modelLabelled = () =>
  h("span.tag", { title: "A model chose this name. No expert has checked it." }, "model-labelled");

/** Whether it is an expert's own word, which is then its id too. */
export const isSupervised = (concept) => concept.reliable !== undefined;

/** A concept's id and name, with the mark if a model gave the name. */
export const conceptName = (concept) =>
  h(
    "span.concept-name",
    !isSupervised(concept) && h("span.id", concept.id),
    (isSupervised(concept) || concept.name !== concept.id) && [" ", h("span.name", concept.name)],
    concept.reliable === false && [" ", h("span.tag.alert", "unreliable")],
    concept.model_labelled && [" ", modelLabelled()],
  );

/** Stands for "model-labelled" where the word doesn't fit. */
export const dagger = (named) =>
  named?.model_labelled && h("sup", { title: "model-labelled" }, "†");

/** For a row of a chart. */
export const shortName = (concept, ...below) =>
  h(
    "span.short-name",
    !isSupervised(concept) && h("span.id", concept.id),
    h(
      "span",
      concept.name === concept.id && !isSupervised(concept) ? "unnamed" : concept.name,
      dagger(concept),
      below,
    ),
  );

export const labelName = (label) =>
  h(
    "span.label-name",
    labelText(label.name),
    !label.reliable && [" ", h("span.tag.alert", { title: "See the model's card." }, "unreliable")],
    label.reliable && !label.reported && [" ", h("span.tag", "not reported")],
  );

const CAUTIONS = { unfamiliar_image: "unfamiliar", outside_intended_use: "unsuited" };

/** A tag for each reason to distrust what the model says about an image. */
export const cautions = ({ warnings }) =>
  Object.entries(CAUTIONS).flatMap(([code, text]) => {
    const messages = warnings.filter((each) => each.code === code).map((each) => each.message);
    return messages.length ? [h("span.tag.alert", { title: messages.join(" ") }, text)] : [];
  });

export const table = (header, rows) =>
  h(
    "div.scrolls",
    { tabindex: 0 },
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          header.map((cell) => h("th", { scope: "col" }, cell)),
        ),
      ),
      h(
        "tbody",
        rows.map((row) =>
          h(
            "tr",
            row.map((cell) => h("td", cell)),
          ),
        ),
      ),
    ),
  );

/** Shows that it is waiting, and then what `load` resolves to, or the error with a way to retry. */
export function loaded(text, load) {
  const place = h("div.loaded");
  const attempt = async () => {
    fill(place, waiting(text));
    try {
      fill(place, await load());
    } catch (error) {
      if (error.name !== "AbortError") fill(place, failed(error, attempt));
    }
  };
  attempt();
  return place;
}

/** Finds the focused control again, for a view may have drawn it anew meanwhile. */
function focusKeeper() {
  const { key } = document.activeElement.dataset;
  const region = document.activeElement.closest("section")?.ariaLabel;
  if (!key || !region) return () => {};
  const selector = `section[aria-label="${CSS.escape(region)}"] [data-key="${CSS.escape(key)}"]`;
  return () => document.querySelector(selector)?.focus({ preventScroll: true });
}

/** A form in a dialog, which stays open while `submit` resolves to false. Resolves to whether it was sent.

It can't be cancelled while `submit` runs, for that wouldn't stop it.
*/
export function modal({ title, body, action, submit = () => true }) {
  const send = h("button.primary", action);
  const cancel = button("Cancel", () => dialog.close());
  const onsubmit = async (event) => {
    event.preventDefault();
    if (cancel.disabled) return;
    cancel.disabled = true;
    send.ariaDisabled = "true";
    if (await submit(send)) dialog.close("sent");
    cancel.disabled = false;
    send.ariaDisabled = null;
  };
  const onkeydown = (event) => event.key === "Escape" && cancel.disabled && event.preventDefault();
  const dialog = h(
    "dialog",
    { "aria-label": title, onkeydown },
    h("form", { onsubmit }, h("h2", title), body, h("div.actions", cancel, send)),
  );
  const restoreFocus = focusKeeper();
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      restoreFocus();
      resolve(dialog.returnValue === "sent");
    }),
  );
}

/** `options` are pairs of a value and its text. */
export const choice = (options, chosen, onchange, attributes = {}) =>
  h(
    "select.small",
    { ...attributes, onchange: (event) => onchange(event.target.value) },
    options.map(([value, text]) =>
      h("option", { value, selected: `${value}` === `${chosen}` }, text),
    ),
  );
