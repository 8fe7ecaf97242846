// The client of the HTTP API.
// The token is sent only in a header, which is why events are read with fetch and not EventSource.

const KEY = "sagaplan-token";
const LANES = 3;
/** The most requests that the API takes in one call. */
const BATCH = 200;

/** A tab keeps its own copy of the token, so that it never acts as someone other than it shows. */
export const session = {
  me: null,
  token: sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY),
  /** Why the person was signed out, if they did not ask for it. */
  ended: null,
};

export function storeToken(token, persistent) {
  if (token || localStorage.getItem(KEY) === session.token) localStorage.removeItem(KEY);
  sessionStorage.removeItem(KEY);
  if (token) (persistent ? localStorage : sessionStorage).setItem(KEY, token);
  session.token = token;
  if (token) session.ended = null;
}

function endSession(reason) {
  session.ended = reason;
  if (session.me) dispatchEvent(new Event("signed-out"));
}

addEventListener("storage", ({ key, oldValue, newValue }) => {
  if (key === KEY && session.token && oldValue === session.token && newValue !== session.token)
    endSession("You were signed out, because another tab signed out or signed in as someone else.");
});

/** The server's messages end with a command where one helps in a terminal. The page has buttons for those. */
export function withoutCommand(message) {
  return message.replace(
    /(?: See)?: sagaplan (?:status|approvals|resolve|answer|cancel|send)\b.*$/,
    (ending) => (ending.startsWith(":") ? "." : ""),
  );
}

/** Parse JSON without rounding integers above 2^53, because an approver must see the exact number. */
export function parse(text) {
  if (!JSON.rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(context.source) : value,
  );
}

function showConnectionError(message) {
  const banner = document.getElementById("offline");
  banner.hidden = !message;
  banner.textContent = message;
}

export async function send(path, { body, signal, token } = {}) {
  token ??= session.token;
  const headers = {
    ...(token && { Authorization: `Bearer ${token}` }),
    ...(body && { "Content-Type": "application/json" }),
  };
  let response;
  try {
    response = await fetch(path, {
      method: body ? "POST" : "GET",
      headers,
      body: JSON.stringify(body),
      signal,
    });
  } catch (error) {
    if (signal?.aborted) throw error;
    showConnectionError("The server does not answer, so this page may be behind. Trying again…");
    throw new Error("The server does not answer. Try again.");
  }
  const problem = response.ok
    ? {}
    : await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  showConnectionError(response.status >= 500 ? problem.detail : "");
  if (response.ok) return response;
  const refused = response.status === 401;
  if (refused && token === session.token && (token || session.me))
    endSession(
      token ? "Your token has been revoked, so you were signed out." : "This server now needs a token.",
    );
  const message = refused ? "That token is unknown or revoked." : withoutCommand(`${problem.detail}`);
  throw Object.assign(new Error(message), { problem, status: response.status });
}

export const get = async (path, signal) => parse(await (await send(path, { signal })).text());
export const post = async (path, body, signal) => parse(await (await send(path, { body, signal })).text());
export const runPath = (id) => `v1/runs/${encodeURIComponent(id)}`;
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Fetch a list's pages until there are `minimum` entries. Returns them, and whether there are more. */
export async function fetchPages(path, minimum, signal) {
  const entries = [];
  while (path && entries.length < minimum) {
    const response = await send(path, { signal });
    entries.push(...parse(await response.text()));
    path = response.headers.get("Link")?.match(/^<\/(.*)>/)[1];
  }
  return [entries, Boolean(path)];
}

/**
 * Run `work` now, at each interval, and whenever the returned function is called.
 * It never runs twice at once, and never in a hidden tab.
 */
export function poll(work, milliseconds, signal) {
  let [busy, again] = [false, false];
  async function refreshNow() {
    again = true;
    if (busy) return;
    busy = true;
    while (again && !signal.aborted && !document.hidden) {
      again = false;
      const began = performance.now();
      // Work that outlasts its screen may find that the person has signed out.
      await work().catch((error) => error instanceof TypeError && !signal.aborted && reportError(error));
      // The delay grows with the time that the work took, so a large run is read less often.
      await sleep(Math.min(100 + performance.now() - began, 3000));
    }
    busy = false;
  }
  const timer = setInterval(refreshNow, milliseconds);
  signal.addEventListener("abort", () => clearInterval(timer));
  addEventListener("acted", refreshNow, { signal });
  document.addEventListener("visibilitychange", refreshNow, { signal });
  refreshNow();
  return refreshNow;
}

export async function* readEvents(id, query, signal) {
  const response = await send(`${runPath(id)}/events?${new URLSearchParams(query)}`, { signal });
  if (response.status === 204) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    yield lines.filter((line) => line.startsWith("data: ")).map((line) => parse(line.slice(6)));
  }
}

/** Pass every event after number `after` to `onEvents`, reconnecting as needed, until the run ends. */
export async function follow(id, after, onEvents, signal) {
  while (!signal.aborted) {
    // A browser allows six connections to a server, which hidden tabs must not use up.
    const hidden = new AbortController();
    document.addEventListener("visibilitychange", () => hidden.abort(), { signal: hidden.signal });
    try {
      for await (const events of document.hidden
        ? []
        : readEvents(id, { after }, AbortSignal.any([signal, hidden.signal]))) {
        after = events.at(-1)?.number ?? after;
        onEvents(events);
        if (events.at(-1)?.type === "run_ended") return;
      }
    } catch (error) {
      if (error.status < 500) return;
    } finally {
      hidden.abort();
    }
    await sleep(1000);
  }
}

const personKey = (name) => name.trim().toUpperCase().toLowerCase();
const isAmong = (names, name = session.me.name) => names.map(personKey).includes(personKey(name));

export const mayControl = (requester) => isAmong([requester]) || session.me.roles.includes("admin");
export const hasVoted = ({ votes }) => isAmong(votes);

/** The people who are named for a request, without those who are barred from it. */
export const namedIn = (by, barred) => by.filter((name) => !isAmong(barred, name));

/** Why this person may not decide a request, or null. It only chooses what to show; the server enforces it. */
export function obstacleTo({ roles, requester, by, barred }) {
  const hasRole = (role) => (role === "requester" ? isAmong([requester]) : session.me.roles.includes(role));
  if (isAmong(barred)) return "You asked for this run, so someone else must decide this.";
  if (by.length && !isAmong(by)) return `Only ${namedIn(by, barred).join(" or ")} may decide this.`;
  if (roles.length)
    return roles.some(hasRole) ? null : `This needs the role ${roles.join(" or ")}, which you do not have.`;
  return by.length || mayControl(requester)
    ? null
    : `This is for ${barred.length ? "" : `${requester} or `}an admin.`;
}

/** Call `work` for each item, a few at a time, and return the results in order. */
export async function mapLimited(items, work) {
  const [results, waiting] = [[], items.entries()];
  async function lane() {
    for (const [index, item] of waiting) results[index] = await work(item);
  }
  await Promise.all(Array.from({ length: LANES }, lane));
  return results;
}

export const inBatches = (items) =>
  Array.from({ length: Math.ceil(items.length / BATCH) }, (_, at) =>
    items.slice(at * BATCH, (at + 1) * BATCH),
  );
