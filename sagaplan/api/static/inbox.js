// The inbox page, which lists the requests and runs that wait for the signed-in person.

import { fetchPages, get, hasVoted, mayControl, poll } from "./api.js";
import { button, fill, h, show } from "./dom.js";
import { icon, meta, runHref, titleOf } from "./format.js";
import { errorView } from "./forms.js";
import { RequestList } from "./requests.js";
import { runRow } from "./runs.js";

const PAGE = 1000;
const IDS_PER_REQUEST = 40;
const TITLE_CHARACTERS = 200;

/**
 * What this person can act on: requests, runs that need attention, and whether there are more requests.
 * `listed` also has the requests that already have their vote.
 */
export async function waitingForMe(signal, wanted = PAGE) {
  const [[listed, more], needAttention] = await Promise.all([
    fetchPages(`v1/approvals?mine=true${wanted < PAGE ? "" : `&limit=${PAGE}`}`, wanted, signal),
    get("v1/runs?status=needs_attention&limit=200", signal),
  ]);
  const requests = listed.filter((request) => !hasVoted(request));
  return { listed, requests, more, needAttention: needAttention.filter((run) => mayControl(run.actor)) };
}

function attentionRow(run) {
  const row = runRow(run);
  const close = () => fill(row.querySelector(".badge"), "Dealt with").classList.replace("bad", "idle");
  return Object.assign(h("div.card.flush", row), { close });
}

/** With `run` and `request` in the query, that request comes first, whatever has become of it. */
export function inboxPage(signal, query) {
  const [runs, head, foot] = [new Map(), h("div"), h("div")];
  function contextOf({ run: id }, { brief } = {}) {
    const run = runs.get(id);
    const title = run?.goal ? titleOf(run).slice(0, TITLE_CHARACTERS) : id;
    if (brief) return h("small.context", title, run && ` · ${run.actor}`);
    return meta(h("a", { href: runHref(id) }, title), run && `Started by ${run.actor}`);
  }
  const list = new RequestList(contextOf);
  let [wanted, linked] = [PAGE, query.get("run") && query.get("request") && Object.fromEntries(query)];

  async function readRuns(ids) {
    const unread = [...new Set(ids)].filter((id) => !runs.has(id)).map((id) => ["id", id]);
    while (unread.length) {
      const found = await get(`v1/runs?${new URLSearchParams(unread.splice(0, IDS_PER_REQUEST))}`, signal);
      for (const run of found) runs.set(run.id, run);
    }
  }

  async function openLinked() {
    try {
      await readRuns([linked.run]);
      (await list.pin(linked)).focus();
    } catch (error) {
      if (!(error.status < 500)) throw error;
      fill(head, errorView(error));
    }
    linked = null;
  }

  async function refresh() {
    if (linked) await openLinked();
    const { listed, requests, more, needAttention } = await waitingForMe(signal, wanted);
    await readRuns(requests.map((request) => request.run));
    await list.updateOthers(needAttention, (run) => run.id, attentionRow);
    await list.update(listed, (request) => !hasVoted(request));
    show(foot, more ? "more" : !requests.length && !needAttention.length, () =>
      more
        ? button("Load more requests", () => ((wanted += PAGE), refreshNow()))
        : h("div.card.empty", icon("done"), h("p", "Nothing is waiting for you.")),
    );
  }
  const refreshNow = poll(refresh, 3000, signal);
  return h("div.stack.narrow.inbox", h("h1", "Inbox"), head, list.node, foot);
}
