// Draws the steps of a run, or of one block in it, as a graph. What is under a step is a bar inside its node.

import { button, fill, h, show, svg } from "./dom.js";
import { count, duration, icon, statusLabel, toneOf } from "./format.js";
import { NODE, layout } from "./layout.js";
import { isStep, localName, neverStarted, shownStatus } from "./tree.js";

const MARGIN = 24;
const MIN_FIT_SCALE = 0.7;
const ARROWS = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] };
const KINDS = { task: "model task", wait: "timer", ask: "question", receive: "callback" };

export function actionLabel({ tool, kind, degraded }) {
  // A call has no tool once a value or a block has taken over from it.
  return tool ?? (kind === "tool" && degraded ? "fallback" : (KINDS[kind] ?? kind));
}

/** What to call each of the things under a step. */
export const memberNoun = (step, members) =>
  members.some(isStep) ? "step" : step.loop ? "round" : step.kind === "task" ? "call" : "item";

export function countByStatus(members) {
  return [...Map.groupBy(members, shownStatus)].map(([status, group]) => [status, group.length]).sort();
}

export const timerLength = ({ seconds }) => duration(0, seconds * 1000).replace(".0 ", " ");

/** The one thing most worth saying about a step, other than its status. */
function caption(step, parts, noun) {
  const numbers = new Map(parts);
  const total = step.total ?? parts.reduce((sum, [, number]) => sum + number, 0);
  const share = (number, words) => `${number.toLocaleString()} of ${total.toLocaleString()} ${words}`;
  const isOpen = ["running", "waiting"].includes(step.status);
  if (step.undone_by) return "undone by retry";
  if (neverStarted(step)) return `${step.not_started.toLocaleString()} never started`;
  if (step.total && isOpen) return share((numbers.get("done") ?? 0) + (numbers.get("fell_back") ?? 0), "done");
  if (numbers.has("left_out")) return share(numbers.get("left_out"), "left out");
  if (step.awaits === "lock") return "awaits a lock";
  if (step.degraded) return "fell back";
  if (numbers.has("fell_back")) return share(numbers.get("fell_back"), "fell back");
  if (total) return isOpen && noun === "call" ? `${total.toLocaleString()} so far` : count(total, noun);
  if (step.seconds !== null && isOpen) return `waits ${timerLength(step)}`;
  return step.status === "done" && step.started_at && duration(step.started_at, step.ended_at);
}

function nodeContent(step, parts, noun) {
  const status = shownStatus(step);
  const shares = step.not_started ? [...parts, ["pending", step.not_started]] : parts;
  const bar = shares.map(([part, number]) => h(`i.${toneOf(part)}`, { style: { flexGrow: number } }));
  const words = caption(step, parts, noun) || statusLabel(status).toLowerCase();
  return [
    icon(status),
    h("b", localName(step)),
    h("small", h("span", actionLabel(step)), h("span", words)),
    bar.length && h("span.bar", bar),
  ];
}

function nearest(nodes, from, [across, down]) {
  const ahead = nodes.filter((node) =>
    down ? (node.y - from.y) * down > 0 : node.y === from.y && (node.x - from.x) * across > 0,
  );
  const distance = (node) => Math.abs(node.y - from.y) * 1e4 + Math.abs(node.x - from.x);
  return ahead.sort((one, other) => distance(one) - distance(other))[0];
}

/** The way back out of a block: a button for the plan, and one for each call around the drawn steps. */
function trailView(calls, choose) {
  const crumb = (label, id) => button(h("span", label), () => choose(id, false), ".chip");
  return h(
    "div.row.chips.trail",
    { role: "group", "aria-label": "Where you are" },
    crumb("Whole plan", calls[0].id),
    calls.map((call) => [h("span.muted", { "aria-hidden": "true" }, "›"), crumb(localName(call), call.id)]),
  );
}

export class Graph {
  #trail = h("div");
  #canvas = h("div.canvas", {
    role: "group",
    "aria-label": "Steps. The arrow keys move between them, Enter opens a block, and Escape leaves it.",
  });
  #sheet = h("div.sheet", this.#canvas);
  #viewport = h("div.viewport", this.#sheet);
  #structure = null;
  #drawing = null;
  #zoom = null;
  #exit = null;

  constructor(choose, open) {
    Object.assign(this, { choose, open });
    const zoomButton = (label, sign, factor) =>
      Object.assign(
        button(sign, () => this.#rescale(factor)),
        { ariaLabel: label },
      );
    this.node = h(
      "div.graph",
      { onkeydown: (event) => event.key === "Escape" && this.#exit && choose(this.#exit, false) },
      this.#trail,
      this.#viewport,
      h("div.zoom", zoomButton("Zoom out", "−", 0.8), zoomButton("Zoom in", "+", 1.25)),
    );
    new ResizeObserver(() => requestAnimationFrame(() => this.#rescale())).observe(this.node);
  }

  update(tree, call) {
    const { block, marked: chosen } = tree.placeOf(call);
    const hadFocus = this.node.contains(document.activeElement);
    const around = tree.pathTo(block).map(({ id, parent }) => ({ id, parent }));
    this.#exit = around.findLast(isStep)?.id;
    show(this.#trail, block && around, (calls) => trailView(calls, this.choose));
    const drawn = new Map(tree.stepsOf(block).map((step) => [step.id, step]));
    const structure = JSON.stringify([...drawn.values()].map((step) => [step.id, step.needs]));
    if (structure !== this.#structure) this.#draw([...drawn.values()]);
    this.#structure = structure;
    const tabStop = chosen ?? this.#drawing.nodes[0].id;
    for (const placed of this.#drawing.nodes) {
      const [step, members] = [drawn.get(placed.id), tree.under(placed.id)];
      const parts = countByStatus(members);
      const snapshot = JSON.stringify([step, parts]);
      if (snapshot !== placed.snapshot)
        fill(placed.button, nodeContent(step, parts, memberNoun(step, members)));
      placed.snapshot = snapshot;
      Object.assign(placed.button, {
        className: `node ${toneOf(shownStatus(step))} is-${step.status} kind-${step.kind}`,
        ariaLabel: `${step.id}, ${actionLabel(step)}, ${statusLabel(shownStatus(step))}`,
        ariaPressed: placed.id === chosen,
        tabIndex: placed.id === tabStop ? 0 : -1,
      });
      // Going into a block, or out of one, replaces the button that had the focus.
      if (hadFocus && placed.id === tabStop && !this.node.contains(document.activeElement))
        placed.button.focus({ preventScroll: true });
    }
    for (const { from, to, line } of this.#drawing.edges) {
      line.classList.toggle("ahead", ["pending", "skipped"].includes(drawn.get(to).status));
      line.classList.toggle("chosen", [from, to].includes(chosen));
    }
    if (chosen !== this.chosen) requestAnimationFrame(() => this.#reveal(chosen));
    this.chosen = chosen;
  }

  #draw(steps) {
    const { nodes, edges, width, height } = (this.#drawing = layout(steps));
    for (const edge of edges) edge.line = svg("path", { d: edge.d, class: "edge" });
    for (const placed of nodes) {
      const box = { left: placed.x - NODE.width / 2, top: placed.y, ...NODE };
      placed.button = h("button", {
        type: "button",
        title: placed.id,
        style: Object.fromEntries(Object.entries(box).map(([name, pixels]) => [name, `${pixels}px`])),
        onclick: () => this.open(placed.id),
        onkeydown: (event) => this.#move(event, placed),
      });
    }
    const lines = svg(
      "svg",
      { width, height, "aria-hidden": "true" },
      edges.map((edge) => edge.line),
    );
    fill(
      this.#canvas,
      lines,
      nodes.map((placed) => placed.button),
    );
    this.#rescale();
  }

  #move(event, from) {
    if (!ARROWS[event.key]) return;
    event.preventDefault();
    const next = nearest(this.#drawing.nodes, from, ARROWS[event.key]);
    next?.button.focus();
    if (next) this.choose(next.id, false);
  }

  #rescale(factor) {
    if (!this.#drawing) return;
    const { width, height } = this.#drawing;
    const fitted = Math.max(MIN_FIT_SCALE, Math.min(1, (this.node.clientWidth - 2 * MARGIN) / width));
    if (factor) this.#zoom = Math.max(0.1, Math.min(1.5, (this.#zoom ?? fitted) * factor));
    const scale = this.#zoom ?? fitted;
    this.#canvas.style.transform = `scale(${scale})`;
    Object.assign(this.#sheet.style, { width: `${width * scale}px`, height: `${height * scale}px` });
    this.#reveal(this.chosen);
  }

  /** Bring a step into view by scrolling the drawing, and never the page. */
  #reveal(id) {
    const box = this.#drawing.nodes.find((placed) => placed.id === id)?.button.getBoundingClientRect();
    const frame = this.#viewport.getBoundingClientRect();
    if (!box) return;
    const off = (low, high) =>
      box[low] < frame[low] || box[high] > frame[high]
        ? (box[low] + box[high] - frame[low] - frame[high]) / 2
        : 0;
    this.#viewport.scrollBy(off("left", "right"), off("top", "bottom"));
  }
}
