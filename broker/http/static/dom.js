// Builds and updates the page. A string always becomes a text node: nothing here parses markup,
// and the Content-Security-Policy forbids the calls that would.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat(3).filter((child) => child != null && child !== false));
  return element;
}

const isAttributes = (value) => value?.constructor === Object;

/** `el("td.number", {title: "…"}, "text", child)`. The attributes are optional. */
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

/** Give `parent` these children by changing only what differs, so focus and selection survive. */
export function patch(parent, children) {
  const wanted = children.flat().filter(Boolean);
  const present = [...parent.childNodes];
  wanted.forEach((fresh, index) => {
    const old = present[index];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old.nodeType === Node.TEXT_NODE) {
      if (old.data !== fresh.data) old.data = fresh.data;
    } else {
      for (const name of old.getAttributeNames()) {
        if (!fresh.hasAttribute(name)) old.removeAttribute(name);
      }
      for (const { name, value } of fresh.attributes) {
        if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      }
      patch(old, [...fresh.childNodes]);
    }
  });
  present.slice(wanted.length).forEach((old) => old.remove());
}
