// Many requests of one kind, as a table with tick boxes. A row keeps its place, and says what became of it.

import { inBatches, mapLimited, obstacleTo, post, runPath } from "./api.js";
import { button, fill, h, openDialog, section } from "./dom.js";
import { confirmChoice } from "./forecasts.js";
import { count, notice } from "./format.js";
import { form, labelled, reasonBox, submit } from "./forms.js";
import { outcomeOf } from "./request-outcomes.js";
import { isNumber } from "./schema-types.js";
import { briefly, exactText } from "./values.js";

const MAX_VALUES_NAMED = 5;
/** The engine keeps this much of a reason that is given for many requests. */
const SHARED_REASON = 200;
const DECIMAL = /^-?\d+(\.\d+)?$/;

/** What a row shows of its request, by column. */
function cellsOf({ kind, tool, args, prepared, omitted }) {
  if (omitted.length) return [["Size", "Too large for a table. Open it to decide."]];
  if (kind === "plan") return [["Steps", args.steps.map((step) => step.id)]];
  if (kind === "question") return [["Question", args.question]];
  return [
    ...(tool ? Object.entries(args) : [["Given", args]]),
    ...(prepared === null ? [] : [["Preview", prepared]]),
  ];
}

/** Requests that have the same key fit one table. */
export const shapeOf = (request) =>
  JSON.stringify([request.kind, request.tool, cellsOf(request).map(([name]) => name)]);

/** The exact sum of numbers that are written in digits. */
function total(texts) {
  const places = Math.max(...texts.map((text) => text.split(".")[1]?.length ?? 0));
  const scaled = texts
    .map((text) => text.split("."))
    .map(([whole, part = ""]) => BigInt(whole + part.padEnd(places, "0")));
  function written(number) {
    const [size, unit] = [number < 0n ? -number : number, 10n ** BigInt(places)];
    const fraction = places ? `.${`${size % unit}`.padStart(places, "0")}` : "";
    return `${number < 0n ? "-" : ""}${(size / unit).toLocaleString("en")}${fraction}`;
  }
  const sorted = scaled.toSorted((one, other) => (one < other ? -1 : 1));
  return `${written(scaled.reduce((sum, one) => sum + one))} in total, from ${written(sorted[0])} to ${written(sorted.at(-1))} each`;
}

function columnSummary(values) {
  const alike = [...Map.groupBy(values, (value) => JSON.stringify(value)).values()];
  const digits = values.map((value) =>
    isNumber(value) ? JSON.stringify(value) : typeof value === "string" && value.includes(".") && value,
  );
  if (digits.every((text) => DECIMAL.test(text))) return total(digits);
  if (alike.length > MAX_VALUES_NAMED) return `${alike.length.toLocaleString()} different values`;
  return alike.map((same) => h("div", briefly(same[0])[0], h("small", ` × ${same.length.toLocaleString()}`)));
}

function summaryOf(entries) {
  const requests = entries.map((entry) => entry.request);
  const [{ tool }, cells] = [requests[0], requests.map(cellsOf)];
  const line = (name) =>
    h("div", h("dt", exactText(name)), h("dd", columnSummary(requests.map(({ args }) => args[name]))));
  const warn = (number, words) =>
    number && notice("ask", null, `${number.toLocaleString()} of these ${words}`);
  return [
    tool &&
      section(
        [`${count(requests.length, "call")} of `, h("code", tool)],
        h("div.value", h("dl", Object.keys(requests[0].args).map(line))),
      ),
    warn(requests.filter((one) => one.reversible === false).length, "cannot be undone."),
    warn(entries.filter((entry) => entry.history.edits.length).length, "had their arguments edited."),
    warn(
      cells.filter((row) => !tool || row.some(([, value]) => !briefly(value)[1])).length,
      "have more than the table shows. Open a row to see all of it.",
    ),
  ];
}

const byRun = (entries) => [...Map.groupBy(entries, (entry) => entry.request.run)];
const idsOf = (entries) => entries.map((entry) => entry.request.request);

/** Send one verdict for many requests. Each row then says what became of it. */
async function decideAll(entries, verdict, reason, list) {
  const batches = byRun(entries).flatMap(([run, all]) => inBatches(all).map((batch) => [run, batch]));
  const errors = await mapLimited(batches, async ([run, batch]) => {
    try {
      const { outcome } = await post(`${runPath(run)}/${verdict}`, { request: idsOf(batch), reason });
      // Only `queued` holds for the whole batch. The record has each request's own outcome.
      for (const entry of outcome === "queued" ? batch : []) entry.sent = { verdict, outcome };
    } catch (error) {
      return error;
    }
  });
  await list.reread(entries, verdict);
  const error = errors.find(Boolean);
  if (error && entries.some((entry) => !outcomeOf(entry))) throw error;
}

function confirmApproval(entries, list, onSent) {
  const [title, reason] = [`Approve ${count(entries.length, "request")}`, reasonBox(SHARED_REASON)];
  async function handleSubmit() {
    await decideAll(entries, "approve", reason.value || null, list);
    dialog.close();
    onSent();
  }
  const back = Object.assign(
    button("Go back", () => dialog.close()),
    { autofocus: true },
  );
  const dialog = openDialog(
    title,
    form(
      handleSubmit,
      h("h2", `${title}?`),
      summaryOf(entries),
      labelled(["Reason ", h("small", "optional")], reason),
      h("div.row", back, submit(title, "", ".primary.apart")),
    ),
  );
}

function confirmRejection(entries, list, onSent) {
  const [title, reason] = [`Reject ${count(entries.length, "request")}`, reasonBox(SHARED_REASON)];
  return confirmChoice({
    title: `${title}?`,
    choices: byRun(entries).map(([run, all]) => [run, { choice: "reject", requests: idsOf(all) }]),
    fields: () => labelled(["Reason ", h("small", "optional")], reason),
    label: title,
    send: () => decideAll(entries, "reject", reason.value || null, list).then(onSent),
  });
}

function tableRow(entry, tickable, context, onChange) {
  const { request } = entry;
  const tick =
    tickable &&
    h("input", { type: "checkbox", tabindex: -1, "aria-label": `Tick ${request.step}`, onchange: onChange });
  const open = Object.assign(
    button(h("code", request.step), () => entry.open(), ".link"),
    { tabIndex: -1 },
  );
  const [status, cell] = [
    h("span.badge"),
    ([name, value]) => h("td.cell", { "data-name": name }, h("code", briefly(value)[0])),
  ];
  const edited =
    entry.history.edits.length && h("span.badge.ask", `Edited by ${entry.history.edits.at(-1).by}`);
  const row = h(
    "tr",
    tickable && h("td.tick", h("label", tick)),
    h("th", { scope: "row" }, open, " ", edited, context),
    cellsOf(request).map(cell),
    h("td.status", status),
  );
  row.refresh = () => {
    const { votes, quorum } = entry.request;
    const outcome = outcomeOf(entry);
    const waiting = {
      tone: "idle",
      detail: obstacleTo(request) ?? "",
      title: obstacleTo(request) ? "For others" : quorum > 1 ? `${votes.length} of ${quorum}` : "Open",
    };
    const { tone, title, detail = "" } = outcome ?? waiting;
    const brief = entry.sent?.outcome === "refused" && outcome ? `Late (${entry.history.closed})` : title;
    Object.assign(status, { className: `badge ${tone}`, textContent: brief, title: `${title} ${detail}` });
    row.state = brief;
    row.classList.toggle("decided", Boolean(outcome));
    if (tick) tick.disabled = Boolean(outcome || obstacleTo(request));
    if (tick?.disabled) tick.checked = false;
  };
  return Object.assign(row, { entry, tick, stops: [tick, open].filter(Boolean) });
}

/** The table is one stop for Tab. The arrow keys move within it. */
function moveFocus(event, rows) {
  const row = event.target.closest("tbody tr");
  const [at, column] = [rows.indexOf(row), row?.stops.indexOf(event.target)];
  const to = {
    ArrowDown: at + 1,
    ArrowUp: at - 1,
    PageDown: at + 10,
    PageUp: at - 10,
    Home: 0,
    End: rows.length - 1,
    ArrowLeft: at,
    ArrowRight: at,
  }[event.key];
  if (!row || to === undefined) return;
  event.preventDefault();
  const { stops } = rows[Math.min(Math.max(to, 0), rows.length - 1)];
  const wanted = stops.at({ ArrowLeft: 0, ArrowRight: -1 }[event.key] ?? column);
  (wanted.disabled ? stops.at(-1) : wanted).focus();
}

/** `lead` describes what all the rows have in common. `add` appends a row, and `refresh` redraws the states. */
export function requestTable(first, lead, list) {
  const tickable = first.kind === "approval" && !first.omitted.length;
  const [body, tally] = [h("tbody"), h("p.meta.tally", { role: "status" })];
  const whyNot = h("div.muted");
  const shownRows = () => [...body.children].filter((row) => !row.hidden);
  const freeRows = () => shownRows().filter((row) => row.tick && !row.tick.disabled);
  const ticked = () =>
    freeRows()
      .filter((row) => row.tick.checked)
      .map((row) => row.entry);
  const all = h("input", { type: "checkbox" });
  all.onchange = () => (freeRows().forEach((row) => (row.tick.checked = all.checked)), retally());
  const filter = h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter the rows" });
  const applyFilter = (row) => {
    row.hidden = !row.textContent.toLowerCase().includes(filter.value.trim().toLowerCase());
    // A row that cannot be seen is never decided.
    if (row.hidden && row.tick) row.tick.checked = false;
  };
  filter.oninput = () => ([...body.children].forEach(applyFilter), retally());
  const act = (confirm) => () =>
    ticked().length && confirm(ticked(), list, () => card.focus({ preventScroll: true }));
  const [approve, reject] = [
    button("Approve ticked", act(confirmApproval), ".primary"),
    button("Reject ticked", act(confirmRejection), ".danger"),
  ];
  let stop;
  function makeStop(control) {
    if (stop) stop.tabIndex = -1;
    if ((stop = control)) stop.tabIndex = 0;
  }
  function retally() {
    const number = ticked().length;
    const states = [...Map.groupBy(body.children, (row) => row.state)].map(
      ([state, rows]) => `${state}: ${rows.length}`,
    );
    const obstacles = new Set(
      [...body.children]
        .filter((row) => row.state === "For others")
        .map((row) => obstacleTo(row.entry.request)),
    );
    const notes = [...obstacles].slice(0, MAX_VALUES_NAMED);
    if ([...body.children].some((row) => row.entry.history.closed === "edited"))
      notes.push("An edited request still needs approval. Open its row to see the new one.");
    fill(whyNot, notes.join(" "));
    fill(tally, [...(tickable ? [`${number} ticked`] : []), ...states].join(" · "));
    approve.disabled = reject.disabled = !number;
    Object.assign(all, {
      checked: number > 0 && number === freeRows().length,
      indeterminate: number > 0 && number < freeRows().length,
    });
    if (!stop?.isConnected || stop.disabled || stop.closest("tr").hidden)
      makeStop((freeRows()[0] ?? shownRows()[0])?.stops.find((one) => !one.disabled));
  }
  const heads = [
    tickable && h("td.tick"),
    ["Step", ...cellsOf(first).map(([name]) => name), "State"].map((name) =>
      h("th", { scope: "col" }, exactText(name)),
    ),
  ];
  const scroller = h(
    "div.rows",
    {
      onkeydown: (event) => moveFocus(event, shownRows()),
      onfocusin: ({ target }) => body.contains(target) && makeStop(target),
    },
    h("table", h("thead", h("tr", heads)), body),
  );
  const title = { question: "Questions", plan: "Plans to review" }[first.kind] ?? [
    "Approve ",
    first.tool ? h("code", first.tool) : "steps",
  ];
  const card = h(
    "section.card.decision.many.stack.tight",
    { tabindex: -1 },
    h("header.row", h("h2", title), first.reversible === false && h("span.badge.bad", "Cannot be undone")),
    lead,
    h("div.row.between", tickable && h("label.row", all, "Tick all shown"), filter),
    scroller,
    tally,
    tickable && h("div.row.between", approve, reject),
    whyNot,
  );
  return Object.assign(card, {
    /** Whether a new row would leave everything else where it is. */
    isFull: () => scroller.scrollHeight > scroller.clientHeight,
    rowFor: (entry, context) => tableRow(entry, tickable, context, retally),
    add: (row) => (applyFilter(row), body.append(row)),
    refresh: retally,
  });
}
