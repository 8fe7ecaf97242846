// The client of the HTTP API.
// The token is sent only in a header, which is why events are read with fetch and not EventSource.

const KEY = "sagaplan-token";

export const session = { me: null };

export function storeToken(token, persistent) {
  localStorage.removeItem(KEY);
  sessionStorage.removeItem(KEY);
  if (token) (persistent ? localStorage : sessionStorage).setItem(KEY, token);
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
  token ??= sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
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
  if (response.status === 401 && session.me) dispatchEvent(new Event("signed-out"));
  if (!response.ok) throw Object.assign(new Error(problem.detail), { problem, status: response.status });
  return response;
}

export const get = async (path, signal) => parse(await (await send(path, { signal })).text());
export const post = async (path, body) => parse(await (await send(path, { body })).text());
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
      await work().catch((error) => error instanceof TypeError && reportError(error));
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

export const mayControl = (requester) => session.me.name === requester || session.me.roles.includes("admin");

/** This only chooses which controls to show. The server enforces the permission. */
export function mayDecide({ roles, requester }) {
  const hasRole = (role) =>
    role === "requester" ? session.me.name === requester : session.me.roles.includes(role);
  return roles.length ? roles.some(hasRole) : mayControl(requester);
}
