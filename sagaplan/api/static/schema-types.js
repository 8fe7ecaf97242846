// Reads a JSON Schema as one kind of field, and reads typed text as a value of that kind.
// A reader returns exactly what was typed, or throws an error that says what to type.

const MAX_HOPS = 20;
const INTEGER = /^-?(0|[1-9]\d*)$/;
const DECIMAL = /^-?(0|[1-9]\d*)(\.\d+)?$/;
const NUMBER = /^(-?)(0|[1-9]\d*)(?:\.(\d+))?(?:[eE]([-+]?\d+))?$/;
const TEXT_OR_KEY = /"(?:[^"\\]|\\.)*"(\s*:)?/g;
const TIME = /^([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,6})?)?(Z|[-+]([01]\d|2[0-3]):[0-5]\d)?$/;

export const isNumber = (value) => typeof value === "number" || Boolean(JSON.isRawJSON?.(value));
export const isObject = (value) =>
  value !== null && typeof value === "object" && !Array.isArray(value) && !isNumber(value);

function lookup(reference, root) {
  if (!reference.startsWith("#")) return {};
  const keys = reference.split("/").slice(1);
  return keys.reduce((part, key) => part?.[key.replaceAll("~1", "/").replaceAll("~0", "~")], root);
}

/** The plain schemas of which a value must fit one, with references followed and unions spread out. */
function alternatives(schema, root, hops = 0) {
  if (!isObject(schema) || hops > MAX_HOPS) return [{}];
  const { $ref, allOf, anyOf, oneOf, nullable, ...own } = schema;
  const inner = typeof $ref === "string" ? [lookup($ref, root)] : (anyOf ?? oneOf ?? allOf);
  let found = [own];
  if (allOf?.length > 1) found = [{}];
  else if (Array.isArray(inner))
    found = inner.flatMap((one) => alternatives(one, root, hops + 1)).map((one) => ({ ...one, ...own }));
  found = found.flatMap((one) =>
    Array.isArray(one.type) ? one.type.map((type) => ({ ...one, type })) : one,
  );
  return nullable === true ? [...found, { type: "null" }] : found;
}

const choicesOf = (one) =>
  "const" in one ? [one.const] : (one.enum ?? (one.type === "boolean" && [true, false]));

function kindOf(options) {
  const types = options.map((one) => one.type ?? (one.properties && "object")).sort();
  const [{ format, properties, items, prefixItems }] = options;
  // This is how pydantic describes a Decimal. Its text keeps every digit, which a JSON number would not.
  if (types.join() === "number,string") return "decimal";
  if (options.length > 1) return "json";
  if (types[0] === "string")
    return ["date", "date-time", "time", "decimal"].includes(format) ? format : "text";
  if (types[0] === "object") return Object.keys(properties ?? {}).length ? "object" : "json";
  if (types[0] === "array") return isObject(items) && !prefixItems ? "list" : "json";
  return ["integer", "number"].includes(types[0]) ? types[0] : "json";
}

/** A schema's keywords, with its `kind` of field, its `choices`, and whether it is `nullable` or `secret`. */
export function describe(schema, root) {
  const all = alternatives(schema, root);
  const options = all.filter((one) => one.type !== "null");
  if (!options.length) return { kind: "json", nullable: true };
  const choices = options.every(choicesOf) ? options.flatMap(choicesOf) : null;
  return {
    ...Object.assign({}, ...options),
    kind: choices ? "choice" : kindOf(options),
    choices: choices && [...new Set(choices)].filter((choice) => choice !== null),
    nullable: options.length < all.length || Boolean(choices?.includes(null)),
    secret: options.some((one) => one.secret || one.format === "password"),
  };
}

/** One spelling for all the ways to write a number. */
function canonical(text) {
  const [, sign, whole, fraction = "", exponent = 0] = text.match(NUMBER) ?? [];
  const digits = `${whole}${fraction}`.replace(/^0+/, "");
  const kept = digits.replace(/0+$/, "");
  return kept ? `${sign}${kept}e${Number(exponent) - fraction.length + digits.length - kept.length}` : "0";
}

function exactNumber(text) {
  const number = Number(text);
  if (!INTEGER.test(text)) {
    if (!Number.isFinite(number) || canonical(`${number}`) !== canonical(text))
      throw new Error(`${text} has more digits than a number can hold, and would be rounded.`);
    // JavaScript would write 1.0 as 1, which Python takes for an integer.
    return Number.isInteger(number) && JSON.rawJSON ? JSON.rawJSON(text) : number;
  }
  if (Number.isSafeInteger(number)) return number;
  if (JSON.rawJSON) return JSON.rawJSON(text);
  throw new Error(`This browser would round ${text}. Use a newer one.`);
}

function isDate(text) {
  const date = new Date(`${text}T00:00:00Z`);
  return /^(?!0000)\d{4}-\d\d-\d\d$/.test(text) && !isNaN(date) && date.toISOString().startsWith(text);
}

const isDateTime = (text) => isDate(text.slice(0, 10)) && text[10] === "T" && TIME.test(text.slice(11));

function checked(fits, advice, convert = (text) => text) {
  return (text) => {
    if (!fits(text.trim())) throw new Error(advice);
    return convert(text.trim());
  };
}

function readJson(text) {
  try {
    JSON.parse(text);
  } catch {
    throw new Error("Write this as JSON, with text in double quotes.");
  }
  let unread = [...text.matchAll(TEXT_OR_KEY)].filter(([, colon]) => colon).length;
  const parsed = JSON.parse(text, (_, value, context) => {
    if (isObject(value)) unread -= Object.keys(value).length;
    return typeof value === "number" ? exactNumber(context?.source ?? `${value}`) : value;
  });
  if (unread) throw new Error("An object has the same key twice. Keep one of them.");
  return parsed;
}

const isText = (value) => typeof value === "string";

/** For each kind that is typed: what to call it, whether it can show a value, and its reader. */
export const TYPED = {
  // A text box turns every line ending into a line feed, so it cannot show a lone carriage return.
  text: { hint: "", shows: (value) => isText(value) && !/\r(?!\n)/.test(value), read: (text) => text },
  integer: {
    hint: "whole number",
    shows: isNumber,
    read: checked(
      (text) => INTEGER.test(text),
      "Write a whole number in digits only, such as 1200.",
      exactNumber,
    ),
  },
  number: {
    hint: "number",
    shows: isNumber,
    read: checked((text) => NUMBER.test(text), "Write a number such as 1200.5, with no commas.", exactNumber),
  },
  decimal: {
    hint: "decimal number",
    shows: (value) => isNumber(value) || (isText(value) && DECIMAL.test(value)),
    read: checked((text) => DECIMAL.test(text), "Write a number such as 1200.50, with no commas."),
  },
  date: {
    hint: "date",
    shows: isText,
    example: "YYYY-MM-DD",
    read: checked(isDate, "Write a date such as 2030-01-31."),
  },
  "date-time": {
    hint: "date and time",
    shows: isText,
    example: "YYYY-MM-DDThh:mm:ssZ",
    read: checked(isDateTime, "Write a date and time such as 2030-01-31T09:30:00Z, or with +01:00 for Z."),
  },
  time: {
    hint: "time",
    shows: isText,
    example: "hh:mm:ss",
    read: checked((text) => TIME.test(text), "Write a time such as 09:30:00."),
  },
  json: { hint: "JSON", shows: () => true, read: readJson },
};

/** Throw if a value is outside the schema's bounds. The server checks these too, and all other keywords. */
export function checkBounds(type, value) {
  const number = isNumber(value) || type.kind === "decimal" ? Number(value.rawJSON ?? value) : NaN;
  const length = type.kind === "text" ? [...value].length : NaN;
  const broken = [
    number < type.minimum && `The least is ${type.minimum}.`,
    number > type.maximum && `The most is ${type.maximum}.`,
    isNumber(type.exclusiveMinimum) &&
      number <= type.exclusiveMinimum &&
      `It must be over ${type.exclusiveMinimum}.`,
    isNumber(type.exclusiveMaximum) &&
      number >= type.exclusiveMaximum &&
      `It must be under ${type.exclusiveMaximum}.`,
    length < type.minLength && `Write at least ${type.minLength} characters.`,
    length > type.maxLength && `Write at most ${type.maxLength} characters.`,
  ].find(Boolean);
  if (broken) throw new Error(broken);
}
