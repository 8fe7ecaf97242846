// The list of what waits for a person, as cards and tables. A decision applies only to what was on the screen:
//
// - An entry stands for one request id, and that is all that its controls send.
// - Entries are only ever added at the end. One that has closed stays in its place until the person clears it.
// - If something else on the page pushes a card aside, its Approve button ignores the pointer for a moment.

import { get, hasVoted, post, runPath } from "./api.js";
import { attentionCard } from "./attention-card.js";
import { button, h, openDialog, toast } from "./dom.js";
import { retryForecast } from "./forecasts.js";
import { hasEnded } from "./format.js";
import { fetchHistories, keyOf, outcomeOf } from "./request-outcomes.js";
import { descriptions, requestCard } from "./request-card.js";
import { requestTable, shapeOf } from "./request-table.js";

const MAX_CARDS_ALIKE = 3;
const MAX_ATTENTION_CARDS = 20;
const GUARD_MILLISECONDS = 1000;
/** A card that moves this soon after a click or a key was moved by the person. */
const OWN_DOING_MILLISECONDS = 500;
const CLOSED_MEANWHILE = ["CONFLICT", "STALE_REQUEST", "APPROVAL_EXPIRED"];

const fetchDetails = ({ run, request }) =>
  get(`${runPath(run)}/requests/${encodeURIComponent(request)}/details`);

let lastInput = 0;
for (const type of ["click", "keydown"]) addEventListener(type, () => (lastInput = performance.now()), true);

function guard(card) {
  for (const control of card.querySelectorAll(".final")) {
    control.ariaDisabled = "true";
    control.onclick = (event) => !(control.ariaDisabled && event.detail);
    clearTimeout(control.timer);
    control.timer = setTimeout(() => (control.ariaDisabled = null), GUARD_MILLISECONDS);
  }
  return card;
}

function guardMovedCards(container) {
  const observer = new ResizeObserver(() => {
    if (!container.isConnected) return container.hasChildNodes() && observer.disconnect();
    for (const card of container.children) {
      const moved = card.place !== undefined && Math.abs(card.place - card.offsetTop) > 8;
      if (moved && performance.now() - lastInput > OWN_DOING_MILLISECONDS) guard(card);
      card.place = card.offsetTop;
    }
  });
  observer.observe(container);
  observer.observe(document.querySelector("main"));
}

/** One request on the screen. `view` is its card or its row, and `popup` the card of a row that was opened. */
class Entry {
  constructor(list, request, history) {
    Object.assign(this, { list, request, history });
  }

  refresh() {
    for (const view of [this.view, this.popup]) view?.refresh();
  }

  /** Send a verdict. If the request has closed meanwhile, the card says so and nothing is thrown. */
  async send(verdict, fields) {
    const { run, request } = this.request;
    const { outcome } = await post(`${runPath(run)}/${verdict}`, { request, ...fields }).catch((error) => {
      if (CLOSED_MEANWHILE.includes(error.problem?.code)) return { outcome: "refused" };
      throw error;
    });
    if (verdict !== "edit" || outcome !== "repeat") this.sent = { verdict, outcome };
    await this.list.reread([this]).catch(() => this.refresh());
    return { outcome };
  }

  /** The person chose a verdict, and the forecast said that it would be refused. */
  missed(verdict) {
    return this.list.reread([this], verdict);
  }

  async open() {
    const details = await fetchDetails(this.request).catch((error) => void toast(error.message));
    if (!details || this.popup?.isConnected) return;
    this.history = details.history;
    this.popup = guard(requestCard(this, details, this.list.contextOf(this.request)));
    const close = button("Close", () => dialog.close());
    const dialog = openDialog(this.request.step, h("div.stack.tight", this.popup, h("div.row", close)));
    this.popup.focus();
  }

  /** Put the request that an edit made in this one's place. Only the person's own click does this. */
  showSuccessor = async () => {
    if (!this.history.replaced_by) return;
    const details = await fetchDetails({ run: this.request.run, request: this.history.replaced_by });
    const next = this.list.enter(details, this.request);
    next.table = this.table;
    next.view = this.table ? this.list.rowOf(next) : this.list.cardOf(next, details);
    this.view.replaceWith(next.view);
    if (this.popup?.isConnected) this.popup.replaceWith((next.popup = this.list.cardOf(next, details)));
    next.refresh();
    next.table?.refresh();
    (next.popup ?? next.view).focus();
  };
}

export class RequestList {
  /** `contextOf` draws which run a request belongs to, for a list that has several. */
  constructor(contextOf = () => null) {
    Object.assign(this, { contextOf, entries: new Map(), tables: new Map(), others: new Map() });
    this.items = h("div.stack");
    this.clearer = button("Clear what is decided", () => this.clear(), ".link");
    this.node = h("div.stack.decisions", { hidden: true }, this.items, this.clearer);
    guardMovedCards(this.items);
  }

  enter({ open, history }, earlier) {
    const entry = new Entry(
      this,
      open ?? { votes: [], by: [], barred: [], roles: [], ...earlier, ...history },
      history,
    );
    this.entries.set(keyOf(history), entry);
    return entry;
  }

  cardOf = (entry, details) => guard(requestCard(entry, details, this.contextOf(entry.request)));
  rowOf = (entry) => entry.table.rowFor(entry, this.contextOf(entry.request, { brief: true }));

  /** Read what became of these entries. `verdict` is one that the person has just tried on all of them. */
  async reread(entries, verdict) {
    for (const history of await fetchHistories(entries.map((entry) => entry.request))) {
      const entry = this.entries.get(keyOf(history));
      // An answer that set out earlier may arrive later.
      if (!entry || (entry.history.closed && entry.history.closed !== "expired" && !history.closed)) continue;
      const votes = history.decisions.filter((one) => one.verdict === "approve").map((one) => one.by);
      Object.assign(entry, { history, request: { ...entry.request, votes } });
      const wanted = { approve: "approved", reject: "rejected" }[verdict];
      if (verdict && history.closed && history.closed !== wanted)
        entry.sent = { verdict, outcome: "refused" };
      entry.refresh();
    }
    this.#refresh();
  }

  /** Show one request, whatever has become of it, and return its card. */
  async pin(subject) {
    const details = await fetchDetails(subject);
    const entry = this.enter(details);
    this.items.append((entry.view = this.cardOf(entry, details)));
    this.#refresh();
    return entry.view;
  }

  /** `requests` are all that are open now. Those that `isWanted` are added if they are new. */
  async update(requests, isWanted = () => true) {
    const open = new Map(requests.map((request) => [keyOf(request), request]));
    const isNew = (request) => !this.entries.has(keyOf(request)) && isWanted(request);
    const anyNew = requests.some(isNew);
    const changed = [...this.entries].filter(([key, { request, history }]) =>
      history.closed
        ? (history.closed === "edited" && anyNew) || open.has(key)
        : open.get(key)?.votes.length !== request.votes.length,
    );
    await this.reread(changed.map(([, entry]) => entry));
    // The request that an edit made waits behind the card of the old one.
    const behind = new Set(
      [...this.entries.values()].map(({ history }) =>
        keyOf({ run: history.run, request: history.replaced_by }),
      ),
    );
    const arrivals = requests.filter((request) => isNew(request) && !behind.has(keyOf(request)));
    for (const [shape, alike] of Map.groupBy(arrivals, shapeOf)) await this.#add(shape, alike);
    this.#refresh();
  }

  async #add(shape, requests) {
    let table = this.tables.get(shape);
    if (table && !(table.isConnected && (table.isFull() || !table.nextSibling))) table = null;
    const cards = [...this.entries.values()].filter(
      (one) => !one.table && !outcomeOf(one) && shapeOf(one.request) === shape,
    );
    if (!table && cards.length + requests.length <= MAX_CARDS_ALIKE) {
      for (const details of await Promise.all(requests.map(fetchDetails))) {
        if (!details.open || this.entries.has(keyOf(details.open))) continue;
        const entry = this.enter(details);
        this.items.append((entry.view = this.cardOf(entry, details)));
      }
      return;
    }
    const histories = new Map((await fetchHistories(requests)).map((history) => [keyOf(history), history]));
    if (!table) {
      const { call } = await fetchDetails(requests[0]);
      table = requestTable(requests[0], call && descriptions({ ...call, description: null }), this);
      this.tables.set(shape, table);
      this.items.append(table);
    }
    for (const request of requests.filter(
      (one) => histories.has(keyOf(one)) && !this.entries.has(keyOf(one)),
    )) {
      const entry = Object.assign(this.enter({ open: request, history: histories.get(keyOf(request)) }), {
        table,
      });
      table.add((entry.view = this.rowOf(entry)));
      entry.refresh();
    }
  }

  /** Keep other things that wait in the same list. Each is drawn once, and its `close` is called when it is gone. */
  async updateOthers(items, keyOfItem, render, closing = () => undefined) {
    const current = new Map(items.map((item) => [keyOfItem(item), item]));
    for (const [key, view] of this.others) {
      if (current.has(key)) continue;
      view.close(closing(view.item));
      view.classList.add("closed");
      this.others.delete(key);
    }
    const arrivals = [...current].filter(([key]) => !this.others.has(key));
    const views = await Promise.all(arrivals.map(([, item]) => render(item)));
    arrivals.forEach(([key, item], at) => this.others.set(key, Object.assign(views[at], { item })));
    this.items.append(...views);
    this.#refresh();
  }

  /** Show what one run waits for: its calls that need attention, and its requests. */
  async updateRun(run) {
    const ended = hasEnded(run);
    const failed = (step) => ["unknown", "compensation_failed"].includes(step.status);
    // After the end, only the ledger knows which of the failed compensations are in doubt.
    const inDoubt =
      ended && !run.retried_as && run.steps.some(failed) ? (await retryForecast(run.id)).in_doubt : [];
    const waiting = new Set(ended ? inDoubt.map(({ step }) => step) : run.attention);
    const needsResolution = (step) => waiting.has(step.id);
    await this.updateOthers(
      run.steps.filter(needsResolution).slice(0, MAX_ATTENTION_CARDS),
      (step) => `${step.id} ${ended || step.attention_id}`,
      (step) => attentionCard({ run: run.id, requester: run.actor, step, ended }),
      ({ id }) => run.steps.find((step) => step.id === id),
    );
    await this.update([...run.approvals, ...run.questions]);
  }

  #decided = () => [...this.entries].filter(([, entry]) => entry.history.closed || hasVoted(entry.request));

  clear() {
    for (const [key, entry] of this.#decided()) {
      entry.view.remove();
      this.entries.delete(key);
    }
    for (const view of [...this.items.children])
      if (view.matches(".closed, .many:not(:has(tbody tr))")) view.remove();
    this.#refresh();
    (this.items.querySelector(".decision") ?? document.querySelector("main")).focus({ preventScroll: true });
    dispatchEvent(new Event("acted"));
  }

  #refresh() {
    for (const table of this.items.querySelectorAll(".many")) table.refresh();
    this.node.hidden = !this.items.hasChildNodes();
    this.clearer.hidden = !this.#decided().length && !this.items.querySelector(".closed");
  }
}
