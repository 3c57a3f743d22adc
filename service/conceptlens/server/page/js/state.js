// What the views share. It lives in memory only, and is gone when the tab closes.

export const state = {
  /** As `GET /models/{name}` describes it. */
  model: null,
  images: [],
  /** The image in the Case view. */
  chosen: null,
  /** Whether requests are waiting for the server to come back. */
  paused: false,
  /** Whether cases open with all their numbers. */
  numbersOpen: false,
};

const events = new EventTarget();

export const changed = (...topics) =>
  topics.forEach((topic) => events.dispatchEvent(new Event(topic)));

/** Calls `show` now, and whenever one of the topics changes, until the signal is aborted. */
export function watch(topics, show, signal) {
  for (const topic of topics) events.addEventListener(topic, () => show(), { signal });
  show();
}

/** Like `watch`, and gives each call a signal of its own, which the next call aborts. */
export function watchAnew(topics, show, signal) {
  let last;
  signal?.addEventListener("abort", () => last.abort());
  const restart = () => {
    last?.abort();
    last = new AbortController();
    show(last.signal);
  };
  watch(topics, restart, signal);
}

export const modelKey = (model) => `${model.name} ${model.version}`;
