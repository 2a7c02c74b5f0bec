// Renders a subagent's text, code and tool inputs. No string is parsed as HTML.

import { createElement } from "../dom.js";

const MAX_LINK_COUNT = 8;
// Control, zero-width and bidirectional formatting characters.
const INVISIBLE_CHARACTER_PATTERN = /(?![\n\t])([\p{Cc}\p{Cf}\p{Zl}\p{Zp}])/u;

const formatCodePoint = (character) =>
  character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");

// A CRLF file has a carriage return on every line, so that marker is not highlighted.
const createCharacterMarker = (character) =>
  character === "\r"
    ? createElement("span.hint", "␍")
    : createElement("mark", `U+${formatCodePoint(character)}`);

/** Return nodes for `text` with invisible characters escaped, to prevent command spoofing. */
export const escapeInvisible = (text) =>
  text
    .split(INVISIBLE_CHARACTER_PATTERN)
    .map((part, index) => (index % 2 ? createCharacterMarker(part) : part));

/** Build one markup `node`: a string, or `[tag, attributes, ...children]`. */
function buildNode(node, renderText) {
  if (typeof node === "string") return renderText(node);
  const [tag, attributes, ...children] = node;
  const element = createElement(tag, buildNodes(children, renderText));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (tag === "a") Object.assign(element, { target: "_blank", rel: "noopener noreferrer" });
  return element;
}

const buildNodes = (nodes, renderText) => nodes.flatMap((node) => buildNode(node, renderText));

/** Render `markup` (parsed Markdown) with a toggle for the raw `text`, or else `text` verbatim. */
export function createProse(text, markup) {
  const rawElement = createElement("div.prose", text);
  if (!markup) return rawElement;
  const renderedElement = createElement("div.prose.rendered", buildNodes(markup, String));
  const toggle = Object.assign(createElement("button.quiet.raw", "Raw"), { ariaPressed: false });
  toggle.addEventListener("click", () => {
    const isRaw = toggle.ariaPressed !== "true";
    toggle.ariaPressed = isRaw;
    toggle.nextSibling.replaceWith(isRaw ? rawElement : renderedElement);
  });
  return createElement("div.markdown", toggle, renderedElement);
}

/** Render a path, isolated so that right-to-left text cannot reorder its neighbours. */
export const createPath = (path) =>
  Object.assign(createElement("bdi", escapeInvisible(path)), { dir: "ltr" });

/** Render an untrusted `url`. It is a link only if it is HTTP or HTTPS. */
export const createUrl = (url) =>
  /^https?:\/\//i.test(url)
    ? buildNode(["a", { href: url }, url], escapeInvisible)
    : createElement("span", escapeInvisible(url));

/** Create a button that opens the subagent `name`. */
export function createSubagentLink(name, label = name) {
  const button = Object.assign(createElement("button.link", label), { type: "button" });
  button.dataset.opens = name;
  return button;
}

/** Create a link to each of the first `names`. */
export const createSubagentLinks = (names) => [
  ...names.slice(0, MAX_LINK_COUNT).map((name) => createSubagentLink(name)),
  names.length > MAX_LINK_COUNT && createElement("span", "and more"),
];

export const createCommitId = (commit) => createElement("code", commit.slice(0, 7));

export const createCodeText = (text) => createElement("code", escapeInvisible(text));

export const createCode = (markup) => createElement("code", buildNodes(markup, escapeInvisible));

const createPreformatted = (text) => createElement("pre", escapeInvisible(text));

export const createJsonBlock = (value) => createPreformatted(JSON.stringify(value, null, 2));

/** Render each key of `object` with its untruncated value. */
export function createDefinitionList(object) {
  const rows = Object.entries(object).flatMap(([key, value]) => [
    createElement("dt", escapeInvisible(key)),
    createElement(
      "dd",
      typeof value === "string" ? createPreformatted(value) : createJsonBlock(value),
    ),
  ]);
  return createElement("dl", rows);
}
