// Corrects an iCSN: which images belong in which slot, and which slots should be there at all.

import { viewAddress } from "../address.js";
import { fill, h } from "../dom.js";
import { feedbackCard } from "../feedback/card.js";
import { ownCases } from "../images.js";
import { chooseImages } from "../intake.js";
import { button, conceptName, emptyView, heading, hint, notice } from "../parts.js";
import { changed, watch, watchAnew } from "../state.js";
import { slotBoard } from "./board.js";

/** By a model's name, the id of the concept that is being taught. */
const taught = new Map();

const hasSlots = (model) => model.capabilities.includes("slots");

function withoutSlots(model, models) {
  const link = (to, view, text) => h("a.button", { href: viewAddress(to, view) }, text);
  return emptyView(
    "This model has no slots to teach",
    hint(
      "Teaching is for iCSN models, which sort images into slots. You correct this one among its concepts.",
    ),
    h(
      "div.actions",
      link(model, "concepts", "Go to its concepts"),
      models.filter(hasSlots).map((other) => link(other, "teach", `Teach ${other.name}`)),
    ),
  );
}

export function teachView(model, signal, models) {
  if (!hasSlots(model)) return withoutSlots(model, models);
  const concepts = model.concepts.filter(({ slots }) => slots);
  let chosen = concepts.find(({ id }) => id === taught.get(model.name)) ?? concepts[0];
  const [tabs, invitation, board] = [
    h("div.tabs", { role: "group", "aria-label": "Concept" }),
    h("div"),
    h("div.stack.tight"),
  ];
  const tab = (concept) => {
    const choose = () => {
      chosen = concept;
      taught.set(model.name, concept.id);
      changed("concept");
    };
    return button(conceptName(concept), choose, {
      "aria-pressed": concept === chosen,
      "data-key": concept.id,
    });
  };
  const show = (untilNext) => {
    fill(tabs, concepts.map(tab));
    fill(board, slotBoard(model, chosen, untilNext));
  };
  watchAnew(["concept"], show, signal);
  fill(
    invitation,
    notice(
      "info",
      "Add images of your own to see which slot each falls in. Samples can't be taught.",
      button("Choose images", chooseImages, {}, ".small"),
    ),
  );
  watch(["images"], () => (invitation.hidden = ownCases(model).length > 0), signal);
  return h(
    "div.stack",
    heading(
      "Teach",
      "Do the images in each slot belong together? Select or drag those that don't, and move them.",
    ),
    h(
      "div.teach",
      h("div.stack.tight", tabs, invitation, board),
      feedbackCard(model, "Nothing yet. Move an image, or merge or retire a slot.", signal),
    ),
  );
}
