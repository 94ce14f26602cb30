// Builds and updates the page. A string always becomes a text node: nothing here parses markup,
// and the Content-Security-Policy forbids the calls that would.

const handlers = new WeakMap(); // for each element, the names of its event handlers

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      element[name] = value;
      handlers.set(element, [...(handlers.get(element) ?? []), name]);
    } else if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

const isAttributes = (value) => value?.constructor === Object;

/** `el("td.number", {title: "…", onclick() {…}}, "text", child)`. The attributes are optional. */
export function el(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const attributes = isAttributes(rest[0]) ? rest.shift() : {};
  return fill(
    document.createElement(tag),
    { class: classes.join(" ") || null, ...attributes },
    rest,
  );
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Load a page's own styles. The path is relative to index.html. */
export function stylesheet(href) {
  document.head.append(el("link", { rel: "stylesheet", href }));
}

/** What the page has chosen in a select. The user's choice holds until that changes. */
const preset = (element) =>
  element.nodeName === "SELECT" ? element.querySelector("[selected]")?.value : null;

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name); // the user's
  }
  for (const name of handlers.get(old) ?? []) old[name] = null;
  for (const name of handlers.get(fresh) ?? []) old[name] = fresh[name];
  handlers.set(old, handlers.get(fresh));
  const [before, wanted] = [preset(old), preset(fresh)];
  arrange(old, [...fresh.childNodes]);
  if (wanted != null && wanted !== before) old.value = wanted;
}

/** Nodes of the same kind stand for each other, in their order. */
const kind = (node) => `${node.nodeName} ${node.classList?.[0]} ${node.dataset?.key}`;

function arrange(parent, wanted) {
  const reused = new Set(wanted);
  const spare = Map.groupBy(
    [...parent.childNodes].filter((node) => !reused.has(node)).reverse(),
    kind,
  );
  const nodes = wanted.map((fresh) => {
    const old = fresh.parentNode !== parent && spare.get(kind(fresh))?.pop();
    if (old) update(old, fresh);
    return old || fresh;
  });
  spare.forEach((unused) => unused.forEach((node) => node.remove()));
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * Give `parent` these children by changing only what differs, so focus and selection survive.
 * An element with a `data-key` keeps its identity when it moves among its siblings.
 */
export function patch(parent, children) {
  const focused = document.activeElement;
  const nodes = children.flat(Infinity).filter(Boolean);
  arrange(
    parent,
    nodes.map((node) => (node instanceof Node ? node : new Text(node))),
  );
  if (focused === document.activeElement) return;
  // A browser takes the focus from an element that is moved or removed.
  (focused.isConnected ? focused : parent.closest("[tabindex]"))?.focus({ preventScroll: true });
}
