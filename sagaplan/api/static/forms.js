// Forms and their error messages. `schema-form.js` builds the fields for a JSON Schema.

import { fill, h, toast } from "./dom.js";
import { notice } from "./format.js";

export function errorView(error) {
  const problems = error.problem?.details?.problems;
  if (!problems?.length) return notice("bad", null, error.message);
  const formatLocation = ({ line, path }) => [line && `line ${line}`, path].filter(Boolean).join(", ");
  const listed = problems.map((item) =>
    h("li", formatLocation(item) && h("code", `${formatLocation(item)}: `), item.message),
  );
  return notice("bad", problems.length > 1 ? `${problems.length} problems` : "A problem", h("ul", listed));
}

/**
 * A form that allows one submission at a time, and shows its error if it fails.
 * `handleSubmit` receives the value of the button that was pressed.
 */
export function form(handleSubmit, ...content) {
  const errorBox = h("div", { role: "alert" });
  let busy = false;
  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    node.ariaBusy = busy = true;
    fill(errorBox);
    try {
      const result = await handleSubmit(event.submitter?.value);
      if (result?.message) toast(result.message);
    } catch (error) {
      // The form may be gone by now, if somebody else decided the request first.
      if (node.isConnected) fill(errorBox, errorView(error));
      else toast(error.message);
      // A long dialog ends at its buttons. The page itself must not move under the pointer.
      if (node.closest("dialog")) errorBox.scrollIntoView({ block: "nearest" });
    }
    node.ariaBusy = busy = false;
    dispatchEvent(new Event("acted"));
  }
  const node = h("form.stack.tight", { onsubmit }, content, errorBox);
  return node;
}

export const submit = (label, value, classes = "") => h(`button${classes}`, { value }, label);
export const reasonBox = (maxlength = 2000) => h("textarea", { rows: 1, maxlength });
export const labelled = (label, control) => h("label.field", h("span", label), control);
