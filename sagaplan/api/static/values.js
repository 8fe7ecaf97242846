// Displays JSON values exactly. Types look different from each other, invisible characters are marked,
// and large values are expanded a part at a time.

import { runPath, send } from "./api.js";
import { button, disclosure, h, showMoreButton, toast } from "./dom.js";
import { count } from "./format.js";

const ENTRIES = 50;
const CHARACTERS = 2000;
const BRIEF_CHARACTERS = 140;
const OPEN_DEPTH = 3;
// Other spaces pass for the ordinary one, except the wide space of Chinese and Japanese.
const INVISIBLE = /(?![\n\t \u3000]|\r\n)[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}]/u;
// An emoji's own joiners and selectors are part of what is seen, so a whole emoji is matched first.
const EMOJI_OR_INVISIBLE = new RegExp(`\\p{RGI_Emoji}|(${INVISIBLE.source})`, "gv");

export function exactText(text) {
  const pieces = [];
  let from = 0;
  for (const { 1: char, index } of INVISIBLE.test(text) ? text.matchAll(EMOJI_OR_INVISIBLE) : []) {
    if (!char) continue;
    const code = char.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
    pieces.push(text.slice(from, index), h("mark", `U+${code}`));
    from = index + char.length;
  }
  return [...pieces, text.slice(from)];
}

export function longText(text) {
  const rest = text.slice(CHARACTERS);
  const label = `Show ${count(rest.length, "more character")}`;
  return [
    exactText(text.slice(0, CHARACTERS)),
    rest && showMoreButton(label, () => h("span", exactText(rest))),
  ];
}

export const isScalar = (value) => value === null || typeof value !== "object" || JSON.isRawJSON?.(value);
const isFile = (value) =>
  Object.keys(value).sort().join() === "file,media_type,name,size" && /^[0-9a-f]{64}$/.test(value.file);

async function download(run, file) {
  try {
    const href = URL.createObjectURL(await (await send(`${runPath(run)}/files/${file.file}`)).blob());
    h("a", { href, download: `${file.name}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  } catch (error) {
    toast(error.message);
  }
}

/** `defaults` has the dotted paths, from this value down, of the parts that are defaults. */
function rows(entries, run, depth, defaults) {
  const rest = entries.slice(ENTRIES);
  const shown = entries.slice(0, ENTRIES).map(([key, inner]) => {
    const mark = defaults.includes(key) && h("span.default", "default");
    const prefix = `${key}.`;
    const below = defaults.filter((path) => path.startsWith(prefix)).map((path) => path.slice(prefix.length));
    const isBlock = !isScalar(inner) && Object.keys(inner).length > 0;
    return h(
      isScalar(inner) ? "div" : "div.nested",
      h("dt", exactText(key), isBlock && mark),
      h("dd", part(inner, run, depth + 1, below), !isBlock && mark),
    );
  });
  return rest.length
    ? [
        ...shown,
        showMoreButton(`Show more (${rest.length.toLocaleString()} left)`, () =>
          rows(rest, run, depth, defaults),
        ),
      ]
    : shown;
}

function part(value, run, depth, defaults) {
  if (typeof value === "string") return h("span.text", longText(value));
  if (isScalar(value) || !Object.keys(value).length) return h("span.literal", JSON.stringify(value));
  if (isFile(value)) {
    const label = ["Download ", exactText(`${value.name}`), ` (${count(Number(value.size), "byte")})`];
    return button(label, () => download(run, value), ".link");
  }
  const entries = Object.entries(value);
  const list = () => h("dl", rows(entries, run, depth, defaults));
  return depth < OPEN_DEPTH
    ? list()
    : disclosure(count(entries.length, Array.isArray(value) ? "item" : "field"), list);
}

export function valueView(value, run, defaults = []) {
  return h("div.value", part(value ?? null, run, 0, defaults));
}

const isBranch = (value) => value !== undefined && !isScalar(value);

/** The places at which two values differ, each as its dotted path, the old part and the new one. */
function differences(before, after, path) {
  if (JSON.stringify(before) === JSON.stringify(after)) return [];
  if (!isBranch(before) || !isBranch(after) || Array.isArray(before) !== Array.isArray(after))
    return [[path.join("."), before, after]];
  const keys = new Set([...Object.keys(before), ...Object.keys(after)]);
  const own = (value, key) => (Object.hasOwn(value, key) ? value[key] : undefined);
  return [...keys].flatMap((key) => differences(own(before, key), own(after, key), [...path, key]));
}

export function diffView(before, after, run) {
  const side = (value) => (value === undefined ? h("span.muted", "not given") : part(value, run, 1, []));
  const changes = differences(before, after, []);
  if (!changes.length) return h("p.muted", "No value that can be shown has changed.");
  const line = ([path, was, now]) =>
    h("tr", h("th", { scope: "row" }, exactText(path)), h("td.was", side(was)), h("td.now", side(now)));
  const head = h(
    "tr",
    ["Argument", "Was", "Now"].map((title) => h("th", { scope: "col" }, title)),
  );
  return h("div.value", h("table.diff", h("thead", head), h("tbody", changes.map(line))));
}

/** A value on one line, and whether that is all of it. */
export function briefly(value) {
  const text = [...(JSON.stringify(value) ?? "").slice(0, 2 * BRIEF_CHARACTERS + 1)];
  const whole = text.length <= BRIEF_CHARACTERS;
  const shown = whole ? text.join("") : `${text.slice(0, BRIEF_CHARACTERS).join("")}…`;
  return [h("span.exact", exactText(shown)), whole];
}
