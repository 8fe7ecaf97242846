// Draws the steps of a run, or of one block in it, as a graph. What is under a step is a bar inside its node.

import { button, fill, h, show, svg } from "./dom.js";
import { count, duration, icon, statusLabel, toneOf } from "./format.js";
import { NODE, layout } from "./layout.js";
import { isStep, localName, shownStatus } from "./tree.js";

const MARGIN = 24;
const MIN_FIT_SCALE = 0.7;
const ARROWS = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] };
const KINDS = { task: "model task", wait: "timer", ask: "question", receive: "callback" };

export const actionLabel = (step) => step.tool ?? KINDS[step.kind] ?? step.kind;

/** What to call each of the things under a step. */
export const memberNoun = (step, members) =>
  members.some(isStep) ? "step" : step.loop ? "round" : step.kind === "task" ? "call" : "item";

export function countByStatus(members) {
  return [...Map.groupBy(members, shownStatus)].map(([status, group]) => [status, group.length]).sort();
}

function nodeContent(step, parts, noun) {
  const total = parts.reduce((sum, [, number]) => sum + number, 0);
  const took = step.status === "done" && step.started_at && duration(step.started_at, step.ended_at);
  const growing = step.status === "running" && noun !== "step";
  const size = total && (growing && !step.loop ? `${total.toLocaleString()} so far` : count(total, noun));
  const leftOut = new Map(parts).get("left_out");
  const caption =
    (leftOut && `${leftOut.toLocaleString()} of ${total.toLocaleString()} left out`) ||
    (step.awaits === "lock" && "awaits a lock") ||
    (step.degraded ? "fell back" : size || took);
  const bar = parts.map(([status, number]) => h(`i.${toneOf(status)}`, { style: { flexGrow: number } }));
  return [
    icon(step.status),
    h("b", localName(step)),
    h("small", h("span", actionLabel(step)), h("span", caption || statusLabel(step.status).toLowerCase())),
    total && h("span.bar", bar),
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
        className: `node ${toneOf(step.status)} is-${step.status} kind-${step.kind}`,
        ariaLabel: `${step.id}, ${actionLabel(step)}, ${statusLabel(step.status)}`,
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
