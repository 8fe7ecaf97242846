// Renders the common parts of Markdown as nodes. HTML stays text, no image is loaded, and a link shows its address.

import { h } from "./dom.js";
import { exactText } from "./values.js";

const MAX_DEPTH = 6;
const FENCE = /^\s*(`{3,}|~{3,})/;
const HEADING = /^#{1,6} +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[ |:-]+$/;
// Every repeat has a bound, so that no text can make the search slow.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /`(?<code>[^`\n]{1,500})`/,
    /!?\[(?<label>[^[\]\n]{0,300})\]\((?<address>https?:\/\/[^\s()]{1,1000})\)/,
    /(?<![\w*])\*\*(?<strong>[^\s*](?:.{0,500}?\S)??)\*\*(?![\w*])/,
    /(?<![\w*])(?<sign>[*_])(?<emphasis>[^\s*_](?:[^*_\n]{0,500}[^\s*_])?)\k<sign>(?![\w*])/,
  ]
    .map((part) => part.source)
    .join("|"),
  "g",
);

function span({ escaped, code, label, address, strong, emphasis }) {
  if (code) return h("code", exactText(code));
  if (strong || emphasis) return h(strong ? "strong" : "em", inline(strong ?? emphasis));
  if (!address) return escaped;
  const link = h("a", { href: address, target: "_blank", rel: "noreferrer" }, exactText(address));
  return label && label !== address ? [inline(label), " (", link, ")"] : link;
}

function inline(text) {
  const parts = [];
  let at = 0;
  for (const found of text.matchAll(INLINE)) {
    parts.push(exactText(text.slice(at, found.index)), span(found.groups));
    at = found.index + found[0].length;
  }
  return [parts, exactText(text.slice(at))];
}

/** Remove the first lines, for as long as they pass the test, and return them. */
function take(lines, test) {
  const end = lines.findIndex((line) => !test(line));
  return lines.splice(0, end < 0 ? lines.length : end);
}

function codeBlock(lines) {
  const [, fence] = lines.shift().match(FENCE);
  const code = take(lines, (line) => !line.trim().startsWith(fence));
  lines.shift();
  return h("pre.code", exactText(code.join("\n")));
}

function list(lines, depth) {
  const [, indent, start] = lines[0].match(ITEM);
  const items = [];
  for (let found; (found = lines[0]?.match(ITEM)) && Boolean(found[2]) === Boolean(start); ) {
    const first = lines.shift().slice(found[0].length);
    const inner = take(lines, (line) => !line.trim() || line.search(/\S/) > indent.length);
    const outdented = inner.map((line) => line.slice(Math.min(line.search(/\S|$/), found[0].length)));
    // Each item keeps the number that it was written with.
    items.push(h("li", { value: found[2] }, blocks([first, ...outdented], depth + 1)));
  }
  return h(start ? "ol" : "ul", items);
}

function table(lines) {
  const cells = (line) =>
    line
      .trim()
      .replace(/^\||\|$/g, "")
      .split(/(?<!\\)\|/);
  const row = (tag, line) =>
    h(
      "tr",
      cells(line).map((cell) => h(tag, inline(cell.trim()))),
    );
  const [head] = lines.splice(0, 2);
  const body = take(lines, (line) => line.includes("|")).map((line) => row("td", line));
  return h("table", h("thead", row("th", head)), h("tbody", body));
}

function block(lines, depth) {
  const [line, next = ""] = lines;
  if (FENCE.test(line)) return codeBlock(lines);
  if (HEADING.test(line)) return h("h3", inline(lines.shift().match(HEADING)[1]));
  if (RULE.test(line)) return lines.shift() && h("hr");
  if (depth < MAX_DEPTH && ITEM.test(line)) return list(lines, depth);
  if (depth < MAX_DEPTH && QUOTE.test(line)) {
    const quoted = take(lines, (one) => QUOTE.test(one)).map((one) => one.replace(QUOTE, ""));
    return h("blockquote", blocks(quoted, depth + 1));
  }
  if (line.includes("|") && TABLE_RULE.test(next)) return table(lines);
  const isPlain = (one) => one.trim() && !one.startsWith("|") && ![FENCE, HEADING, ITEM, QUOTE].some((sign) => sign.test(one));
  return h("p.prose", inline([lines.shift(), ...take(lines, isPlain)].join("\n")));
}

function blocks(lines, depth) {
  const nodes = [];
  while (lines.length) {
    if (lines[0].trim()) nodes.push(block(lines, depth));
    else lines.shift();
  }
  return nodes;
}

export const markdown = (text) => h("div.markdown", blocks(text.split(/\r?\n/), 0));
