// Builds and updates elements. A string only ever becomes a text node.

// h makes an element from "tag.class.class". Children that are null, false or "" are left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length > 0) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (value != null && value !== false) setAttribute(element, name, value === true ? "" : value);
    }
  }
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false && child !== "") element.append(child);
  }
  return element;
}

// The content security policy refuses a style attribute, but allows the same through the object model.
function setAttribute(element, name, value) {
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

// patch makes one element's children like another's, and touches only what differs. So focus,
// selection, scrolling and open details survive an update. Children with a data-key keep their element.
export function patch(current, wanted) {
  const keyed = new Map();
  for (const child of current.children) if (child.dataset.key) keyed.set(child.dataset.key, child);
  const wantedChildren = [...wanted.childNodes];
  const wantedKeys = new Set(wantedChildren.map((child) => child.dataset?.key));
  for (const [key, child] of keyed) if (!wantedKeys.has(key)) child.remove();

  let cursor = current.firstChild;
  for (const child of wantedChildren) {
    const key = child.dataset?.key;
    const match = key ? keyed.get(key) : !cursor?.dataset?.key && cursor;
    keyed.delete(key);
    if (!match || match.nodeName !== child.nodeName) {
      current.insertBefore(child, cursor);
      if (match) {
        if (match === cursor) cursor = cursor.nextSibling;
        match.remove();
      }
      continue;
    }
    if (match === cursor) cursor = cursor.nextSibling;
    else current.insertBefore(match, cursor);
    update(match, child);
  }
  while (cursor) {
    const next = cursor.nextSibling;
    cursor.remove();
    cursor = next;
  }
}

function update(current, wanted) {
  if (current.nodeType === Node.TEXT_NODE) {
    if (current.data !== wanted.data) current.data = wanted.data;
    return;
  }
  for (const name of current.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && name !== "open" && name !== "data-copied") current.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (current.getAttribute(name) !== value) setAttribute(current, name, value);
  }
  const value = wanted.value;
  patch(current, wanted);
  if (current.matches("input, select") && current !== document.activeElement) current.value = value;
}
