// Helpers that create and update elements. Strings are inserted only as text nodes.

/** Create an element from `selector`, such as "p.hint". Falsy `children` are skipped. */
export function createElement(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

export function createSvgElement(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

export const getElement = (id) => document.getElementById(id);

/** Return whether the page shows the controls that need a token with write access. */
export const isWritable = () => document.body.dataset.access === "write";

export const cloneTemplate = (id) =>
  document.importNode(getElement(id).content.firstElementChild, true);

/** Show the dialog in template `id` as a modal. It is removed when it closes. */
export function openDialog(id) {
  const dialog = document.body.appendChild(cloneTemplate(id));
  dialog.addEventListener("close", () => dialog.remove());
  dialog.showModal();
  return dialog;
}

/** Open the <details> that contains `element`, if any. */
export const expandDetails = (element) => element.closest("details")?.setAttribute("open", "");

/** Set the text only if it differs: a rewrite clears the selection and is announced again. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

const nodeKeys = new WeakMap();

/** Render one child of `parent` per item. A child with an unchanged `key` keeps focus and state. */
export function reconcile(parent, items, { key, create, update }) {
  const unusedNodes = new Map([...parent.children].map((node) => [nodeKeys.get(node), node]));
  const nodes = items.map((item, index) => {
    const itemKey = key(item, index);
    const node = unusedNodes.get(itemKey) ?? create(item);
    unusedNodes.delete(itemKey);
    nodeKeys.set(node, itemKey);
    update?.(node, item, index);
    return node;
  });
  for (const node of unusedNodes.values()) node.remove();
  let nextNode = parent.firstElementChild;
  for (const node of nodes) {
    if (node === nextNode) nextNode = nextNode.nextElementSibling;
    else parent.insertBefore(node, nextNode);
  }
}

/** Replace the content of `parent` with `create(value)`, unless an equal `value` is rendered. */
export function renderIfChanged(parent, value, create) {
  reconcile(parent, [value], { key: (item) => JSON.stringify(item), create });
}

/** Fill `select` with `choices`, which are pairs of a label and a value, and select `value`. */
export function renderOptions(select, choices, value) {
  reconcile(select, choices, { key: String, create: (choice) => new Option(...choice) });
  if (select.value !== value) select.value = value;
}
