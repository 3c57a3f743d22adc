// The page's address: #MODEL/VIEW/ITEM?OPTIONS. Back and a reload return to what it names.

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export function addressed() {
  const [path, query] = location.hash.slice(1).split("?");
  const [model, view, item] = path.split("/").map(decoded);
  return { model, view, item, options: Object.fromEntries(new URLSearchParams(query)) };
}

/** Options without a value are left out. */
export function viewAddress(model, view, item, options = {}) {
  const path = [model.name, view, ...(item ? [item] : [])].map(encodeURIComponent).join("/");
  const query = new URLSearchParams(Object.entries(options).filter(([, value]) => value));
  return `#${path}${query.size ? `?${query}` : ""}`;
}

/** For a change that the view has already shown. With `isStep`, Back takes it back. */
export function noteAddress(address, isStep = false) {
  if (address !== location.hash) history[isStep ? "pushState" : "replaceState"](null, "", address);
}
