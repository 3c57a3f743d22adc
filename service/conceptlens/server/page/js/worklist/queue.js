// The cases that the filters give, as far as they have been fetched.

import { getJson } from "../api.js";

export class Queue {
  filters = { state: "open", sort: "date" };
  cases = [];
  total = 0;
  next = null;
  /** The id of the case that was open last. */
  last = null;

  async #page(after, signal) {
    const given = Object.entries(this.filters).filter(([, value]) => value);
    const page = await getJson("cases", { ...Object.fromEntries(given), after }, signal);
    Object.assign(this, { total: page.total, next: page.next });
    return page.cases;
  }

  async restart(signal) {
    this.cases = await this.#page(undefined, signal);
  }

  async more(signal) {
    this.cases.push(...(await this.#page(this.next, signal)));
  }

  /** The id of the case that many places from this one, or null. */
  async neighbour(id, step, signal) {
    const place = this.cases.findIndex((each) => each.id === id) + step;
    if (place === this.cases.length && this.next) await this.more(signal);
    return this.cases[place]?.id ?? null;
  }
}
