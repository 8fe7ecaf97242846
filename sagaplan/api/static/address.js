// The address of the page, `#/SCREEN/ID?QUERY`, and the scroll position of each entry in the history.

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function split() {
  const [path, ...query] = location.hash.split("?");
  return [path || "#/", new URLSearchParams(query.join("?"))];
}

export function readAddress() {
  const [path, query] = split();
  const [, screen = "", id] = path.split("/").map(decoded);
  return { screen, id, query };
}

/** Write a screen's state to its address. An empty value is left out. Back still leads to the screen before. */
export function setQuery(changes) {
  const [path, query] = split();
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  history.replaceState(history.state, "", query.size ? `${path}?${query}` : path);
}

/** Scroll to where the person left this entry of the history, and note where they leave it next. */
export function keepPlace(main, signal) {
  const top = history.state?.top ?? 0;
  // A screen loads its content after it is shown, so the place may not exist yet.
  const growth = new ResizeObserver(() => {
    scrollTo(0, top);
    if (scrollY >= top - 1) settle();
  });
  let settled = false;
  function settle() {
    settled = true;
    growth.disconnect();
  }
  const note = () => settled && history.replaceState({ top: scrollY }, "");
  growth.observe(main);
  signal.addEventListener("abort", settle);
  for (const type of ["wheel", "pointerdown", "keydown"]) addEventListener(type, settle, { signal });
  for (const type of ["scrollend", "click"]) addEventListener(type, note, { signal, capture: true });
}

history.scrollRestoration = "manual";
