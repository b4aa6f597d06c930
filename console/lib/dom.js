// Creates DOM elements. A string child always becomes a text node: the console never parses a string as markup.

/** A child that is false, null or undefined is omitted. @typedef {Node | string | false | null | undefined} Child */

const ICON_PATHS = {
  add: "M8 3v10M3 8h10",
  close: "M4 4l8 8M12 4l-8 8",
  down: "M8 3v10M4 9l4 4 4-4",
  flush: "M8 2.5v8M4.5 7.5L8 11l3.5-3.5M3 13.5h10",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  play: "M5 3l8 5-8 5z",
  remove: "M3 4.5h10M6.5 4.5v-2h3v2M4.5 4.5l.5 9h6l.5-9",
  stop: "M4 4h8v8H4z",
  theme: "M13.5 9.5A6 6 0 1 1 6.5 2.5a5 5 0 0 0 7 7z",
  undo: "M6 3L3 6l3 3M3 6h6.5a3.5 3.5 0 0 1 0 7H7",
  up: "M8 13V3M4 7l4-4 4 4",
};

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Partial<HTMLElementTagNameMap[Tag]>} properties @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function createElement(tag, properties = {}, ...children) {
  return setChildren(Object.assign(document.createElement(tag), properties), ...children);
}

/** @template {Element} E @param {E} element @param {...Child} children */
export function setChildren(element, ...children) {
  if (children.length > 0 || element.childElementCount > 0) {
    element.replaceChildren(...children.filter((child) => child !== false && child != null));
  }
  return element;
}

/** Sets the text of `node` only if it differs, which preserves a selection. @param {Node} node @param {string} text */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** @param {string} className @param {...Child} children */
export const createDiv = (className, ...children) => createElement("div", { className }, ...children);

/** @param {string} className @param {...Child} children */
export const createSpan = (className, ...children) => createElement("span", { className }, ...children);

/** @param {string} className @param {...Child} children */
export const createParagraph = (className, ...children) => createElement("p", { className }, ...children);

/** @param {1 | 2 | 3 | 4} level @param {...Child} children */
export const createHeading = (level, ...children) => createElement(`h${level}`, {}, ...children);

/** @param {string} tag @param {Record<string, string>} attributes @param {...Node} children */
export function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return setChildren(element, ...children);
}

/** @param {keyof typeof ICON_PATHS} name */
export function createIcon(name) {
  const path = createSvgElement("path", { d: ICON_PATHS[name] });
  return createSvgElement("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" }, path);
}

/**
 * Creates a button that ignores clicks while `action` runs, and shows an error from `action` in a toast.
 * @param {Child} label @param {() => unknown} action
 */
export function createButton(label, action, className = "") {
  const button = createElement("button", { type: "button", className }, label);
  button.onclick = async () => {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    await runAction(action);
    button.ariaBusy = null;
  };
  return button;
}

/** @param {keyof typeof ICON_PATHS} iconName @param {string} label @param {() => unknown} action */
export function createIconButton(iconName, label, action) {
  const button = createButton(createIcon(iconName), action, "borderless icon-button");
  return Object.assign(button, { ariaLabel: label, title: label });
}

/** Creates a link that opens the designer. @param {Record<string, string>} query @param {string} label */
export function createDesignerLink(query, label, className = "") {
  return createElement("a", { href: `#designer?${new URLSearchParams(query)}`, className }, label);
}

/** Runs `action`, and shows its error in a toast if it fails. @param {() => unknown} action */
export async function runAction(action) {
  try {
    await action();
  } catch (error) {
    showToast(Object(error).message, "error");
  }
}

/** @param {string} text @param {"" | "success" | "error"} variant */
export function showToast(text, variant = "") {
  const toast = createDiv(`toast ${variant}`, text);
  const container = /** @type {HTMLElement} */ (document.querySelector(".toasts"));
  // A modal dialog is drawn above everything that is outside it.
  (document.querySelector("dialog[open]") ?? document.body).append(container);
  container.append(toast);
  setTimeout(() => toast.remove(), variant === "error" ? 10_000 : 4000);
}

/**
 * Opens a modal dialog, which is removed from the DOM when it closes.
 * @param {string} title @param {...Child} children
 */
export function showDialog(title, ...children) {
  const dialog = createElement("dialog", { ariaLabel: title });
  const closeButton = createIconButton("close", "Close", () => dialog.close());
  dialog.onclose = () => {
    document.body.append(...dialog.querySelectorAll(".toasts"));
    dialog.remove();
  };
  setChildren(dialog, createElement("header", {}, createHeading(2, title), closeButton), ...children);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Creates a `details` element that calls `createContent` when it first opens.
 * @param {Child} label @param {boolean} isOpen @param {() => Child[]} createContent
 */
export function createLazyDetails(label, isOpen, createContent) {
  const summary = createElement("summary", {}, label);
  const details = createElement("details", { open: isOpen }, summary, ...(isOpen ? createContent() : []));
  details.ontoggle = () => {
    if (details.childElementCount > 1) return;
    setChildren(details, summary, ...createContent());
    summary.focus();
  };
  return details;
}

/**
 * Creates the placeholder of a view without content.
 * @param {string} title @param {string} hint @param {...Child} actions
 */
export function createEmptyState(title, hint, ...actions) {
  return createDiv("empty", createHeading(3, title), createParagraph("", hint), ...actions);
}

/** @param {Child[]} headings @param {...HTMLElement} rows */
export function createTable(headings, ...rows) {
  const headerCells = headings.map((heading) => createElement("th", { scope: "col" }, heading));
  const header = createElement("thead", {}, createElement("tr", {}, ...headerCells));
  return createElement("table", {}, header, createElement("tbody", {}, ...rows));
}

/** @param {...Child} cells */
export function createTableRow(...cells) {
  return createElement("tr", {}, ...cells.map((cell) => createElement("td", {}, cell)));
}
