// The cases that the filters give, as far as they have been fetched.

import { getJson } from "../api.js";

const PAGE = 50;
const MOST_ON_A_PAGE = 200;
const FILTERS = ["answer", "finding", "state", "since", "until", "drawn", "sort", "order"];

class Queue {
  cases = null;
  total = 0;
  next = null;
  /** The id of the case that was open last. */
  last = null;
  #fetching = null;

  constructor(filters, length) {
    this.filters = filters;
    this.length = length;
  }

  /** What the address holds of it. `sort` is always there, so that no filters differ from the usual. */
  options() {
    return { ...this.filters, shown: this.length > PAGE && this.length, at: this.last };
  }

  async #page(after, limit, signal) {
    const given = Object.entries(this.filters).filter(([, value]) => value);
    const page = await getJson("cases", { ...Object.fromEntries(given), after, limit }, signal);
    Object.assign(this, { total: page.total, next: page.next });
    return page.cases;
  }

  /** Fetches anew as many as there were. */
  async restart(signal) {
    const cases = [];
    do {
      const limit = Math.min(this.length - cases.length, MOST_ON_A_PAGE);
      cases.push(...(await this.#page(cases.length ? this.next : undefined, limit, signal)));
    } while (this.next && cases.length < this.length);
    this.cases = cases;
  }

  /** A second call while the page is on its way adds nothing. */
  more(signal) {
    const add = (cases) => {
      this.cases.push(...cases);
      this.length = Math.max(this.cases.length, PAGE);
    };
    this.#fetching ??= this.#page(this.next, PAGE, signal)
      .then(add)
      .finally(() => (this.#fetching = null));
    return this.#fetching;
  }

  refilter(values) {
    Object.assign(this, { filters: { ...this.filters, ...values }, length: PAGE, last: null });
  }

  /** The id of the case that many places from this one, or null. */
  async neighbour(id, step, signal) {
    const place = this.cases.findIndex((each) => each.id === id) + step;
    if (place === this.cases.length && this.next) await this.more(signal);
    return this.cases[place]?.id ?? null;
  }
}

let queue = null;

/** The last one, if the address still has its filters, so that a judged case keeps its place. */
export function queueFor(options) {
  const given = options.sort ? options : { ...(queue?.filters ?? { state: "open", sort: "date" }) };
  const filters = Object.fromEntries(FILTERS.map((name) => [name, given[name] || ""]));
  if (FILTERS.some((name) => filters[name] !== (queue?.filters[name] || "")))
    queue = new Queue(filters, Math.min(Math.max(Number(options.shown) || 0, PAGE), 100 * PAGE));
  queue.last = Number(options.at) || queue.last;
  return queue;
}
