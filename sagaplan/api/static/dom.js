// Everything on the page is built here, from nodes and text. Nothing is ever parsed as HTML.

function dress(node, attributes, children) {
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

/** `h("p.muted", {title}, "text")`. The attributes may be left out, and so are children that are falsy. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  return dress(node, rest[0]?.constructor === Object ? rest.shift() : {}, rest);
}

export function svg(tag, attributes, ...children) {
  return dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Make a parent show these items. Nodes that need no change stay, with their focus and typed text. */
export function sync(parent, items, keyOf, render) {
  const old = new Map([...parent.children].map((node) => [node.key, node]));
  const focused = [...parent.children].find((node) => node.contains(document.activeElement));
  const nodes = items.map((item) => {
    const [key, looks] = [keyOf(item), JSON.stringify(item)];
    let node = old.get(key);
    if (node?.looks !== looks) {
      if (node?.update) node.update(item);
      else node = render(item);
    }
    return Object.assign(node, { key, looks });
  });
  const kept = new Set(nodes);
  for (const node of old.values()) if (!kept.has(node)) node.remove();
  let place = parent.firstElementChild;
  for (const node of nodes) {
    if (node === place) place = place.nextElementSibling;
    else parent.insertBefore(node, place);
  }
  if (focused && !kept.has(focused)) {
    const heir = nodes.find((node) => node.key === focused.key);
    const target = heir?.matches("a, button") ? heir : heir?.querySelector("a, button");
    (target ?? document.querySelector("main")).focus({ preventScroll: true });
  }
}

/** Like `sync`, for one thing or none. */
export function show(parent, item, render) {
  sync(parent, item ? [item] : [], () => "", render);
}

export function button(label, onclick, look = "") {
  return h(`button${look}`, { type: "button", onclick }, label);
}

export function more(label, reveal) {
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
