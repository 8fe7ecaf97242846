// The fields for a plan's inputs.

import { h, sync } from "./dom.js";
import { schemaForm } from "./schema-form.js";

const holdsSecret = (schema) => /"secret":true|"format":"password"/.test(JSON.stringify(schema));

function inputField([name, schema], values) {
  const { $defs, definitions } = schema;
  const wrapper = {
    type: "object",
    properties: { [name]: schema.default === null ? { ...schema, nullable: true } : schema },
    required: "default" in schema ? [] : [name],
    $defs,
    definitions,
  };
  const secret = holdsSecret(schema);
  const kept = !secret && Object.hasOwn(values, name) ? { [name]: values[name] } : {};
  const { element, read } = schemaForm(wrapper, kept);
  return Object.assign(element, { read, secret });
}

/** Fields that start from `values`. Each input has its own form, so that it outlives changes to the others. */
export function inputFields(values = {}) {
  const node = h("div.stack.tight", { role: "group", "aria-label": "Inputs" });
  let isBuilt = false;
  function readEach(fields) {
    const [found, faults] = [{}, []];
    // A field with a fault takes the focus, so the first one is read last.
    for (const field of fields.toReversed()) {
      try {
        Object.assign(found, field.read());
      } catch (error) {
        faults.unshift(error.message);
      }
    }
    return [found, faults];
  }
  return {
    node,
    declare(schemas) {
      const render = (entry) => inputField(entry, values);
      sync(node, Object.entries(schemas), ([name]) => name, render);
      isBuilt = true;
    },
    read() {
      const [found, faults] = readEach([...node.children]);
      if (faults.length) throw new Error(faults.join("\n"));
      return found;
    },
    /** The values that are complete and hold no secret. */
    storable: () => (isBuilt ? readEach([...node.children].filter((field) => !field.secret))[0] : values),
  };
}
