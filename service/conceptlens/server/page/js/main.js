// Starts the page, and shows the model and the view that the address names: #tomato/concepts.

import { addressed, viewAddress } from "./address.js";
import { getJson, modelPath } from "./api.js";
import { caseView } from "./case/view.js";
import { conceptsView } from "./concepts/view.js";
import { labView } from "./describe/lab.js";
import { describeView } from "./describe/view.js";
import { fill, h } from "./dom.js";
import { draftFor } from "./draft.js";
import { dropOthersSamples, readAll } from "./images.js";
import { acceptImages } from "./intake.js";
import { takeKeyFromAddress } from "./key.js";
import { modelView } from "./model.js";
import { loaded } from "./parts.js";
import { changed, state, watchAnew } from "./state.js";
import { teachView } from "./teach/view.js";
import { offerThemes } from "./theme.js";
import { tray } from "./tray.js";
import { worklistView } from "./worklist/view.js";

const FIRST_MODEL = "leaves";

const VIEWS = {
  worklist: { title: "Worklist", build: worklistView },
  case: { title: "Case", build: caseView },
  concepts: { title: "Concepts", build: conceptsView },
  describe: { title: "Describe", build: describeView },
  teach: { title: "Teach", build: teachView },
  model: { title: "Model", build: modelView },
  lab: { title: "Another laboratory", build: labView, isUnlisted: true },
};

/** What the server says of its case store, or the error with which it refuses to. */
let store = null;

const byId = (id) => document.getElementById(id);

const hasTheStoresLabels = ({ labels }) =>
  labels.length === store?.labels?.length &&
  labels.every(({ name }) => store.labels.includes(name));

function wanted(models) {
  const { model: name, view } = addressed();
  // Without a case store, a visitor may have no image at hand, so a model with samples comes first.
  const first =
    models.find(hasTheStoresLabels) ??
    models.find((each) => each.name === FIRST_MODEL) ??
    models.find((each) => each.capabilities.includes("sample")) ??
    models[0];
  return {
    model: models.find((each) => each.name === name) ?? state.model ?? first,
    view: Object.hasOwn(VIEWS, view) ? view : store?.labels ? "worklist" : "case",
  };
}

function show(models, signal) {
  const { model, view } = wanted(models);
  state.model = model;
  document.body.dataset.view = view;
  byId("model").value = model.name;
  document.title = `${VIEWS[view].title} · ${model.name} · ConceptLens`;
  const link = ([name, { title }]) =>
    h(
      "a",
      {
        href: viewAddress(model, name),
        "aria-current": name === view ? "page" : null,
        "data-key": name,
      },
      title,
    );
  const listed = Object.entries(VIEWS).filter(
    ([name, { isUnlisted }]) => !isUnlisted || name === view,
  );
  fill(byId("views"), listed.map(link));
  const load = async () => {
    // Someone may have named a concept since, or restarted the server with another version.
    Object.assign(model, await getJson(modelPath(model), {}, signal));
    draftFor(model);
    dropOthersSamples(model);
    readAll();
    return VIEWS[view].build(model, signal, models, store);
  };
  fill(byId("view"), loaded("Loading", load));
  scrollTo(0, 0);
}

async function start() {
  const { models } = await getJson("models");
  store = await getJson("cases/store").catch((error) =>
    error.code === "not_found" ? null : error,
  );
  if (!store) delete VIEWS.worklist;
  const choice = fill(
    byId("model"),
    models.map(({ name }) => h("option", { value: name }, name)),
  );
  choice.disabled = false;
  choice.addEventListener("change", () => {
    location.hash = viewAddress(models[choice.selectedIndex], wanted(models).view);
  });
  addEventListener("hashchange", () => changed("view"));
  watchAnew(["view"], (signal) => show(models, signal));
  fill(byId("tray"), tray());
  acceptImages();
}

takeKeyFromAddress();
// After a restart, the new address may be pasted into a tab that is already open.
addEventListener("hashchange", () => takeKeyFromAddress() && location.reload());
// The second click of a double click would land on whatever the first has put there.
const onlyOnce = (event) => {
  if (event.detail < 2 || !event.target.closest("button:not(.viewer-tools *)")) return;
  event.preventDefault();
  event.stopPropagation();
};
addEventListener("click", onlyOnce, { capture: true });
offerThemes(byId("theme"));
byId("skip").addEventListener("click", () => byId("view").focus());
fill(byId("view"), loaded("Connecting", start));
