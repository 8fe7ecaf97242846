// Everything on the page is built here, from nodes and text. Nothing is ever parsed as HTML.

function populate(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren(
    ...children.flat(Infinity).filter((child) => child instanceof Node || (child && `${child}`)),
  );
  return node;
}

/** Build an element: `h("p.muted", {title}, "text")`. Attributes are optional. Falsy children are skipped. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  return populate(node, rest[0]?.constructor === Object ? rest.shift() : {}, rest);
}

export function svg(tag, attributes, ...children) {
  return populate(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Update a parent's children to show these items. Unchanged nodes keep their focus and typed text. */
export function sync(parent, items, keyOf, render) {
  const old = new Map([...parent.children].map((node) => [node.key, node]));
  const focused = [...parent.children].find((node) => node.contains(document.activeElement));
  const nodes = items.map((item) => {
    const [key, snapshot] = [keyOf(item), JSON.stringify(item)];
    let node = old.get(key);
    if (node?.snapshot !== snapshot) {
      if (node?.update) node.update(item);
      else node = render(item);
    }
    return Object.assign(node, { key, snapshot });
  });
  const kept = new Set(nodes);
  for (const node of old.values()) if (!kept.has(node)) node.remove();
  let cursor = parent.firstElementChild;
  for (const node of nodes) {
    if (node === cursor) cursor = cursor.nextElementSibling;
    else parent.insertBefore(node, cursor);
  }
  if (focused && !kept.has(focused)) {
    const replacement = nodes.find((node) => node.key === focused.key);
    const target = replacement?.matches("a, button") ? replacement : replacement?.querySelector("a, button");
    (target ?? document.querySelector("main")).focus({ preventScroll: true });
  }
}

/** Like `sync`, for a single item. A falsy item empties the parent. */
export function show(parent, item, render) {
  sync(parent, item ? [item] : [], () => "", render);
}

export function button(label, onclick, classes = "") {
  return h(`button${classes}`, { type: "button", onclick }, label);
}

export function showMoreButton(label, reveal) {
  return button(label, (event) => event.currentTarget.replaceWith(...[reveal()].flat()), ".link");
}

export function disclosure(summary, render, open = false) {
  const node = h("details", { open }, h("summary", summary), open && render());
  if (!open) node.addEventListener("toggle", () => node.append(render()), { once: true });
  return node;
}

export function section(title, ...content) {
  return h("section.part", h("h3", title), content);
}

export function toast(text) {
  const node = h("p.toast", text);
  document.getElementById("toasts").append(node);
  setTimeout(() => node.remove(), 5000);
}

/** Open a modal dialog, which is removed when it closes or its screen is left. */
export function openDialog(label, ...content) {
  const dialog = h("dialog.card", { "aria-label": label, onclose: () => dialog.remove() }, content);
  document.querySelector("main").append(dialog);
  dialog.showModal();
  return dialog;
}
