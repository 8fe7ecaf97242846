// Formats statuses, counts and times for display.

import { h, svg } from "./dom.js";

const CHECK = "M4.8 8.3l2.2 2.2 4.2-4.7";
const CROSS = "M5.5 5.5l5 5m0-5l-5 5";
const BANG = "M8 4.5v4m0 2.8v.1";
const BACK = "M6.5 4.5l-2 2 2 2M4.7 6.5H9a2.4 2.4 0 010 4.8H7";
const SPIN = "M8 3.8A4.2 4.2 0 113.8 8";
const DASH = "M5 8h6";

const STATUSES = {
  pending: ["idle", "Pending", ""],
  queued: ["idle", "Queued", "M8 4.8V8l2 1.4"],
  planning: ["busy", "Planning", SPIN],
  running: ["busy", "Running", SPIN],
  waiting: ["ask", "Waiting", "M6.3 5.3v5.4m3.4-5.4v5.4"],
  needs_attention: ["bad", "Needs attention", BANG],
  unknown: ["bad", "Outcome unknown", BANG],
  done: ["good", "Done", CHECK],
  completed: ["good", "Completed", CHECK],
  failed: ["bad", "Failed", CROSS],
  left_out: ["bad", "Left out", CROSS],
  cancelled: ["idle", "Cancelled", CROSS],
  skipped: ["idle", "Skipped", DASH],
  compensating: ["undo", "Undoing", SPIN],
  compensated: ["undo", "Undone", BACK],
  undone_later: ["undo", "Undone by the retry", BACK],
  fell_back: ["ask", "Fell back", CHECK],
  never_started: ["idle", "Never started", DASH],
  compensation_failed: ["bad", "Undo failed", BANG],
};

export const toneOf = (status) => STATUSES[status][0];
export const statusLabel = (status) => STATUSES[status][1];
export const hasEnded = (run) => ["completed", "failed", "cancelled"].includes(run.status);

export function icon(status) {
  const [tone, , d] = STATUSES[status];
  const attributes = {
    class: `icon ${tone}${d === SPIN ? " spins" : ""}`,
    viewBox: "0 0 16 16",
    "aria-hidden": "true",
  };
  return svg("svg", attributes, svg("circle", { cx: 8, cy: 8, r: 8 }), svg("path", { d }));
}

export function badge(status) {
  return h(`span.badge.${toneOf(status)}`, icon(status), statusLabel(status));
}

export function count(number, noun) {
  return `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
}

export function duration(from, to) {
  const seconds = Math.max(0, new Date(to) - new Date(from)) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 90) return `${seconds.toFixed(1)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function relative(timestamp) {
  const seconds = (new Date(timestamp) - Date.now()) / 1000;
  const [unit, size] =
    [
      ["day", 86400],
      ["hour", 3600],
      ["minute", 60],
    ].find(([, size]) => Math.abs(seconds) >= size) ?? [];
  if (!unit) return seconds > 5 ? "in under a minute" : "just now";
  return new Intl.RelativeTimeFormat("en").format(Math.round(seconds / size), unit);
}

export function relativeTime(timestamp) {
  return h(
    "time.relative",
    { datetime: timestamp, title: new Date(timestamp).toLocaleString() },
    relative(timestamp),
  );
}

setInterval(() => {
  for (const node of document.querySelectorAll("time.relative")) node.textContent = relative(node.dateTime);
}, 15000);

export function meta(...parts) {
  return h(
    "p.meta",
    parts.filter(Boolean).map((part) => h("span", part)),
  );
}

export function notice(tone, title, ...content) {
  return h(`div.notice.${tone}`, title && h("strong", title), content);
}

export const titleOf = (run) => run.goal ?? "A plan with no goal";
export const runHref = (id) => `#/runs/${encodeURIComponent(id)}`;
