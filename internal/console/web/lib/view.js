// Pages are described as plain objects, and the document is changed only where they differ, so a
// refresh keeps focus, selection and scrolling. A string always becomes a text node, never markup.

const SVG = "http://www.w3.org/2000/svg";

/** @type {WeakMap<Node, View>} */
const drawn = new WeakMap();

/** @param {Child[]} children @param {(View | string)[]} flat */
function flatten(children, flat = []) {
  for (const child of children) {
    if (Array.isArray(child)) flatten(child, flat);
    // What is absent keeps its place, so that its coming and going does not remake its siblings.
    else if (child === false || child == null) flat.push("");
    else flat.push(typeof child === "number" ? String(child) : child);
  }
  return flat;
}

/**
 * Describes an element. Among siblings, a "key" says which is which.
 * @param {string} selector a tag and its classes, as "a.button.primary"
 * @param {Record<string, any>} props attributes, and handlers such as onclick
 * @param {Child[]} children
 * @returns {View}
 */
export function h(selector, props = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return { tag, props: { ...props, class: [...classes, props.class].filter(Boolean).join(" ") || null }, children: flatten(children) };
}

/** @param {Element} element @param {View} view */
function update(element, view) {
  const before = drawn.get(element);
  if (before === view) return;
  for (const name of Object.keys({ ...before?.props, ...view.props })) {
    const value = view.props[name];
    if (name === "key" || value === before?.props[name]) continue;
    if (name.startsWith("on")) Reflect.set(element, name, value ?? null);
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
  drawn.set(element, view);
  render(element, view.children);
}

/** Makes a parent's children match a description. @param {Element} parent @param {Child} children */
export function render(parent, children) {
  const old = [...parent.childNodes];
  const keyed = new Map(old.map((node) => [drawn.get(node)?.props.key, node]));
  const unkeyed = old.filter((node) => drawn.get(node)?.props.key === undefined);
  let next = 0;
  const nodes = flatten([children]).map((view) => {
    if (typeof view === "string") {
      const node = unkeyed[next++];
      if (!(node instanceof Text)) return new Text(view);
      if (node.data !== view) node.data = view;
      return node;
    }
    const node = view.props.key === undefined ? unkeyed[next++] : keyed.get(view.props.key);
    if (view.props.key !== undefined) keyed.delete(view.props.key);
    const fits = node instanceof Element && node.localName === view.tag;
    const element = fits ? node : document.createElementNS(view.tag === "svg" ? SVG : parent.namespaceURI, view.tag);
    update(element, view);
    return element;
  });
  const kept = new Set(/** @type {Node[]} */ (nodes));
  for (const node of old) if (!kept.has(node)) node.remove();
  let at = parent.firstChild;
  for (const node of nodes) {
    if (node === at) at = at.nextSibling;
    else parent.insertBefore(node, at);
  }
}
