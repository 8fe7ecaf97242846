// Displays JSON values exactly. Types look different from each other, invisible characters are marked,
// and large values are expanded a part at a time.

import { runPath, send } from "./api.js";
import { button, disclosure, h, showMoreButton, toast } from "./dom.js";
import { count } from "./format.js";

const ENTRIES = 50;
const CHARACTERS = 2000;
const OPEN_DEPTH = 3;
const INVISIBLE = /((?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/u;

export function exactText(text) {
  const codePointMark = (char) =>
    h("mark", `U+${char.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`);
  return text.split(INVISIBLE).map((piece, index) => (index % 2 ? codePointMark(piece) : piece));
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
