// The designer's sidebar, which lists the items of each section in `sections.js`.

import { createDiv, createElement, createHeading, createIconButton, createSpan } from "../lib/dom.js";
import { isJsonEqual } from "../lib/json.js";
import { draft } from "./draft.js";
import { listItems, listSections } from "./sections.js";

/** @import { ConfigPath, SelectHandler } from "./path.js" */
/** @import { ConfigSection } from "./sections.js" */

export const TARGET_DRAG_TYPE = "application/x-target";

/** @param {ConfigPath} selectedPath @param {SelectHandler} onSelect @param {(section: ConfigSection) => void} onAdd */
export function createItemList(selectedPath, onSelect, onAdd) {
  return listSections().map((section) => {
    const { itemLabel, isTarget } = section;
    const releasedValues = new Map(listItems(section, draft.source.config).map(({ name, value }) => [name, value]));
    const buttons = listItems(section).map(({ name, path, value }) => {
      const marker = createMarker(path, !isJsonEqual(releasedValues.get(name), value));
      const button = createElement(
        "button",
        { id: `item-${path.join("-")}` },
        createSpan("", name || "(no name)"),
        marker,
      );
      button.onclick = () => onSelect(path);
      button.ariaCurrent = isJsonEqual(path, selectedPath) ? "true" : null;
      button.draggable = isTarget;
      button.ondragstart = (event) => event.dataTransfer?.setData(TARGET_DRAG_TYPE, `${itemLabel}:${name}`);
      return button;
    });
    const addButton = createIconButton("add", `New ${itemLabel}`, () => onAdd(section));
    return createDiv("item-group", createDiv("heading", createHeading(4, `${itemLabel}s`), addButton), ...buttons);
  });
}

/** Creates the dot that marks an item as invalid or changed. @param {ConfigPath} path @param {boolean} isChanged */
function createMarker(path, isChanged) {
  if (draft.getFindings(path).some((finding) => finding.severity === "error")) {
    return createElement("span", { className: "dot error", role: "img", title: "Has errors" });
  }
  return isChanged && createElement("span", { className: "dot", role: "img", title: "Changed" });
}
