// The entry point. It handles signing in, and chooses the page from the URL.

import { keepPlace, readAddress } from "./address.js";
import { get, poll, send, session, storeToken } from "./api.js";
import { button, fill, h } from "./dom.js";
import { forgetDrafts } from "./drafts.js";
import { notice } from "./format.js";
import { errorView, form, labelled, submit } from "./forms.js";
import { inboxPage, waitingForMe } from "./inbox.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { schedulesPage } from "./schedules.js";
import { toolsPage } from "./tools.js";

const [main, who, waiting] = ["main", "#who", "#waiting"].map((selector) => document.querySelector(selector));
let [pageController, signedIn] = [new AbortController(), new AbortController()];

const SECTIONS = new Map([
  ["inbox", { title: "Inbox", page: inboxPage }],
  ["schedules", { title: "Schedules", page: schedulesPage }],
  ["tools", { title: "Tools", page: toolsPage }],
]);

/** Each screen is given a signal that aborts when it is left, and the query of its address. */
function route() {
  pageController.abort();
  if (!session.me) return;
  const { signal } = (pageController = new AbortController());
  const { screen, id, query } = readAddress();
  const section = SECTIONS.get(screen);
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.hash === `#/${section ? screen : ""}` ? "page" : null;
  document.title = `${section?.title ?? "Runs"} · sagaplan`;
  if (screen === "runs" && id) fill(main, runPage(signal, query, id));
  else if (section) fill(main, section.page(signal, query));
  else fill(main, runsPage(signal, query, { follow: { follows: id }, again: { again: id } }[screen] ?? {}));
  main.focus({ preventScroll: true });
  keepPlace(main, signal);
}

async function countWaiting() {
  const { requests, more, needAttention } = await waitingForMe(signedIn.signal, 1);
  const total = requests.length + needAttention.length;
  Object.assign(waiting, { hidden: !total, textContent: `${total}${more ? "+" : ""}` });
}

function enter(me) {
  session.me = me;
  signedIn = new AbortController();
  const name = h("span.name", { title: `Roles: ${me.roles.join(", ") || "none"}` }, me.name);
  fill(
    who,
    h("span.avatar", { "aria-hidden": "true" }, [...me.name][0].toUpperCase()),
    name,
    me.authenticated && button("Sign out", signOut, ".link"),
  );
  poll(countWaiting, 5000, signedIn.signal);
  route();
}

function signOut() {
  session.me = null;
  storeToken(null);
  forgetDrafts();
  signedIn.abort();
  pageController.abort();
  waiting.hidden = true;
  document.title = "Sign in · sagaplan";
  const token = h("input", {
    type: "password",
    required: true,
    autocomplete: "current-password",
    pattern: " *[!-~]+ *",
  });
  const persistent = h("input", { type: "checkbox" });
  async function handleSubmit() {
    const me = await (await send("v1/me", { token: token.value.trim() })).json();
    storeToken(token.value.trim(), persistent.checked);
    enter(me);
  }
  const advice = h(
    "p.muted",
    "An operator makes your token with ",
    h("code", "sagaplan token add NAME"),
    ".",
  );
  const remember = h("label.row.muted", persistent, "Stay signed in on this device");
  fill(who);
  fill(
    main,
    h(
      "div.card.signin",
      form(
        handleSubmit,
        h("h1", "Sign in"),
        session.ended && notice("ask", null, session.ended),
        advice,
        labelled("Token", token),
        remember,
        submit("Sign in", "", ".primary"),
      ),
    ),
  );
  token.focus();
}

function start() {
  get("v1/me").then(enter, (error) => {
    if (error.status === 401) return signOut();
    fill(main, errorView(error));
    setTimeout(start, 3000);
  });
}

addEventListener("hashchange", route);
addEventListener("signed-out", signOut);
start();
