// The API key. It is kept for this browser tab only.

import { h } from "./dom.js";
import { field, modal, notice } from "./parts.js";
import { state } from "./state.js";

const STORED_AS = "conceptlens.key";

let asking = null;
let declined = false;

export const storedKey = () => sessionStorage.getItem(STORED_AS);

/** Takes the key from the address that `serve` printed, and keeps it out of the history. */
export function takeKeyFromAddress() {
  const [, key] = location.hash.match(/^#key=([!-~]+)$/) ?? [];
  if (!key) return false;
  sessionStorage.setItem(STORED_AS, key);
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}

/** Resolves to whether there is another key to try than the one that was refused. */
export async function askForKey(refused, insist) {
  if (storedKey() !== refused) return true;
  if (state.paused || (declined && !insist)) return false;
  asking ??= ask(refused).finally(() => (asking = null));
  declined = !(await asking);
  return !declined;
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
        "Whoever runs the server has it: a key that the server made is in the address that it printed. It is kept until you close this tab.",
      ),
    ],
    action: "Continue",
  });
  if (given) sessionStorage.setItem(STORED_AS, input.value.trim());
  return given;
}
