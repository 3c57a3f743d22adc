// Starts the page, and shows the model and the view that the address names: #tomato/concepts.

import { getJson, modelPath } from "./api.js";
import { caseView } from "./case/view.js";
import { conceptsView } from "./concepts/view.js";
import { fill, h } from "./dom.js";
import { draftFor } from "./draft.js";
import { dropOthersSamples, readAll } from "./images.js";
import { acceptImages } from "./intake.js";
import { takeKeyFromAddress } from "./key.js";
import { modelView } from "./model.js";
import { loaded } from "./parts.js";
import { changed, state, viewAddress, watchAnew } from "./state.js";
import { teachView } from "./teach/view.js";
import { offerThemes } from "./theme.js";
import { tray } from "./tray.js";
import { worklistView } from "./worklist/view.js";

const FIRST_MODEL = "leaves";

const VIEWS = {
  worklist: { title: "Worklist", build: worklistView },
  case: { title: "Case", build: caseView },
  concepts: { title: "Concepts", build: conceptsView },
  teach: { title: "Teach", build: teachView },
  model: { title: "Model", build: modelView },
};

/** What the server says of its case store, if it has one that this user may see. */
let store = null;

const byId = (id) => document.getElementById(id);

const hasTheStoresLabels = ({ labels }) =>
  labels.length === store?.labels.length && labels.every(({ name }) => store.labels.includes(name));

function addressed(models) {
  const [name, view] = location.hash.slice(1).split("/");
  // Without a case store, a visitor may have no image at hand, so a model with samples comes first.
  const first =
    models.find(hasTheStoresLabels) ??
    models.find((each) => each.name === FIRST_MODEL) ??
    models.find((each) => each.capabilities.includes("sample")) ??
    models[0];
  return {
    model: models.find((each) => encodeURIComponent(each.name) === name) ?? state.model ?? first,
    view: Object.hasOwn(VIEWS, view) ? view : Object.keys(VIEWS)[0],
  };
}

function show(models, signal) {
  const { model, view } = addressed(models);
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
  fill(byId("views"), Object.entries(VIEWS).map(link));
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
  store = await getJson("cases/store").catch(() => null);
  if (!store) delete VIEWS.worklist;
  const choice = fill(
    byId("model"),
    models.map(({ name }) => h("option", { value: name }, name)),
  );
  choice.disabled = false;
  choice.addEventListener("change", () => {
    location.hash = viewAddress(models[choice.selectedIndex], addressed(models).view);
  });
  addEventListener("hashchange", () => changed("view"));
  watchAnew(["view"], (signal) => show(models, signal));
  fill(byId("tray"), tray());
  acceptImages();
}

takeKeyFromAddress();
// After a restart, the new address may be pasted into a tab that is already open.
addEventListener("hashchange", () => takeKeyFromAddress() && location.reload());
offerThemes(byId("theme"));
byId("skip").addEventListener("click", () => byId("view").focus());
fill(byId("view"), loaded("Connecting", start));
