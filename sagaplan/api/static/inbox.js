// The inbox page, which lists the requests and runs that wait for the signed-in person.

import { fetchPages, get, mayControl, poll } from "./api.js";
import { button, h, show, sync } from "./dom.js";
import { icon, meta, relativeTime, runHref, titleOf } from "./format.js";
import { requestList } from "./requests.js";
import { runRow } from "./runs.js";

const PAGE = 200;
const IDS_PER_REQUEST = 40;

/** What this person can act on: requests, runs that need attention, and whether there are more requests. */
export async function waitingForMe(signal, wanted = PAGE) {
  const [[requests, more], needAttention] = await Promise.all([
    fetchPages("v1/approvals?mine=true", wanted, signal),
    get("v1/runs?status=needs_attention&limit=200", signal),
  ]);
  return { requests, more, needAttention: needAttention.filter((run) => mayControl(run.actor)) };
}

function group({ run, requests }) {
  const list = requestList();
  const title = h("h2", h("a", { href: runHref(run.id) }, titleOf(run).slice(0, 300)));
  const node = h(
    "section.stack.tight.group",
    h("div", title, meta([`Started by ${run.actor} `, relativeTime(run.created_at)], h("code", run.id))),
    list,
  );
  node.update = (latest) => list.update(latest.requests);
  list.update(requests);
  return node;
}

export function inboxPage(signal) {
  const [groups, attentionList, foot, runs] = [h("div.stack"), h("div.card.flush"), h("div"), new Map()];
  let wanted = PAGE;
  async function refresh() {
    const { requests, more, needAttention } = await waitingForMe(signal, wanted);
    const byRun = Map.groupBy(requests, (request) => request.run);
    const unread = [...byRun.keys()].filter((id) => !runs.has(id)).map((id) => ["id", id]);
    while (unread.length) {
      for (const run of await get(
        `v1/runs?${new URLSearchParams(unread.splice(0, IDS_PER_REQUEST))}`,
        signal,
      ))
        runs.set(run.id, run);
    }
    const grouped = [...byRun]
      .filter(([id]) => runs.has(id))
      .map(([id, requests]) => ({ run: runs.get(id), requests }));
    sync(attentionList, needAttention, (run) => run.id, runRow);
    sync(groups, grouped, ({ run }) => run.id, group);
    show(foot, more ? "more" : !requests.length && !needAttention.length, () =>
      more
        ? button("Load more requests", () => ((wanted += 5 * PAGE), refreshNow()))
        : h("div.card.empty", icon("done"), h("p", "Nothing is waiting for you.")),
    );
  }
  const refreshNow = poll(refresh, 3000, signal);
  return h("div.stack.narrow.inbox", h("h1", "Inbox"), attentionList, groups, foot);
}
