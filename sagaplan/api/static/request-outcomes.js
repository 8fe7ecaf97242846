// Words for what became of a request. They come from the run's record, and not from what was pressed.

import { hasVoted, inBatches, post } from "./api.js";

const CLOSURES = {
  approved: ["good", "Approved"],
  answered: ["good", "Answered"],
  rejected: ["bad", "Rejected"],
  edited: ["ask", "Edited"],
  expired: ["idle", "Expired"],
  withdrawn: ["idle", "Withdrawn"],
};
const NOUNS = { approve: "approval", reject: "rejection", answer: "answer", edit: "edit" };

export const keyOf = ({ run, request }) => `${request} ${run}`;

export async function fetchHistories(requests) {
  const pages = inBatches(requests.map(({ run, request }) => [run, request]));
  return (await Promise.all(pages.map((page) => post("v1/approvals/history", { requests: page })))).flat();
}

function closureDetail({ closed, decisions }) {
  if (closed === "expired") return "Nobody decided in time.";
  if (closed === "withdrawn") return "Its run or step stopped before it was decided.";
  const deciding =
    closed === "approved" ? decisions.filter((one) => one.verdict === "approve") : decisions.slice(-1);
  return deciding.map(({ by, reason }) => `by ${by}${reason ? `: ${reason}` : ""}`).join("; ");
}

/**
 * `{tone, title, detail}`, or null while it waits for this person.
 * `sent` has the `verdict` that they sent from this page, and its `outcome`.
 */
export function outcomeOf({ request, history, sent }) {
  if (history?.closed) {
    const [tone, title] = CLOSURES[history.closed];
    const lost = sent?.outcome === "refused" && `Your ${NOUNS[sent.verdict]} did not count`;
    const late = sent?.outcome === "repeat" && `Already ${title.toLowerCase()}`;
    if (lost) return { tone: "bad", title: `${lost}. ${title}`, detail: closureDetail(history) };
    return { tone, title: late || title, detail: closureDetail(history) };
  }
  if (hasVoted(request) || sent?.outcome === "counted") {
    const short = request.quorum - request.votes.length - (hasVoted(request) ? 0 : 1);
    return {
      tone: "busy",
      title: "Counted",
      detail: `Your approval is in. It needs ${Math.max(short, 1)} more.`,
    };
  }
  if (sent?.outcome === "queued")
    return {
      tone: "ask",
      title: "Queued",
      detail: `Your ${NOUNS[sent.verdict]} waits for a worker to read it.`,
    };
  return sent && sent.outcome !== "refused" ? { tone: "busy", title: "Sent", detail: "" } : null;
}
