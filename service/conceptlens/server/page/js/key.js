// The API key. It is kept for this browser tab only.

import { h } from "./dom.js";
import { field, modal, notice } from "./parts.js";
import { state } from "./state.js";

const STORED_AS = "conceptlens.key";

let asking = null;

export const storedKey = () => sessionStorage.getItem(STORED_AS);

/** Resolves to whether there is another key to try than the one that was refused. */
export async function askForKey(refused) {
  if (storedKey() !== refused) return true;
  if (state.paused) return false;
  asking ??= ask(refused).finally(() => (asking = null));
  return asking;
}

async function ask(refused) {
  const input = h("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: "\\s*[!-~]+\\s*",
    title: "A key has only ASCII characters, and no spaces.",
  });
  const given = await modal({
    title: "This server needs an API key",
    body: [
      refused && notice("error", "The server didn't accept that key."),
      field(
        "API key",
        input,
        "Whoever runs the server has it. It is kept until you close this tab.",
      ),
    ],
    action: "Continue",
  });
  if (given) sessionStorage.setItem(STORED_AS, input.value.trim());
  return given;
}
