// Finds the way among a run's steps, which come as one list in which each names its parent.

const STATUS_PRIORITY = ["unknown", "compensation_failed", "failed", "waiting", "compensating", "running"];

/** Whether it is a whole step, at any depth, and not an item, a round or a task's call. */
export const isStep = ({ id, parent }) => !parent || id[parent.length] === ".";

/** Its id without that of its parent: `account` or `[3]`. */
export const localName = ({ id, parent }) => id.slice(parent?.length ?? 0).replace(/^\./, "");

/** A `for_each` that left items out is degraded too, but has no reason of its own. */
export const fellBack = (step) => step.degraded && step.reason !== null;

/** How many of its items will never start. */
export const neverStarted = (step) =>
  step.runEnded || !["pending", "running", "waiting"].includes(step.status) ? step.not_started : 0;

export function shownStatus(step) {
  if (step.undone_by) return "undone_later";
  if (step.left_out) return "left_out";
  if (step.status === "pending" && step.runEnded) return "never_started";
  return step.status === "done" && fellBack(step) ? "fell_back" : step.status;
}

/** Of several steps, the one that a person most likely wants to see. */
export function mostUrgent(steps) {
  const urgent = STATUS_PRIORITY.map((status) => steps.find((step) => step.status === status)).find(Boolean);
  return urgent ?? steps.findLast((step) => step.status === "done") ?? steps[0];
}

export class Tree {
  constructor(listed, runEnded) {
    const steps = listed.map((step) => ({ ...step, runEnded }));
    this.byId = new Map(steps.map((step) => [step.id, step]));
    this.byParent = Map.groupBy(steps, (step) => step.parent);
  }

  /** What is directly under a call. Under `null` are the plan's own steps. */
  under(id) {
    return this.byParent.get(id) ?? [];
  }

  stepsOf(id) {
    return this.under(id).filter(isStep);
  }

  /** The calls that lead to this one, outermost first, and then the call itself. */
  pathTo(id) {
    const step = this.byId.get(id);
    return step ? [...this.pathTo(step.parent), step] : [];
  }

  /** Where the graph stands for a chosen call: the block whose steps it draws, and the step that it marks. */
  placeOf(call) {
    if (isStep(call)) return { block: call.parent, marked: call.id };
    if (this.stepsOf(call.id).length) return { block: call.id, marked: null };
    return this.placeOf(this.byId.get(call.parent));
  }

  /** The call to choose in order to look inside a block, or undefined if it has nothing to show. */
  entranceOf(id) {
    const inner = this.under(id).filter((one) => isStep(one) || this.stepsOf(one.id).length);
    return mostUrgent(inner)?.id;
  }
}
