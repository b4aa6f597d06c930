// The inspector pane, which shows the form of the selected route node or other item.

import { createDiv, createElement, createHeading, createIconButton, createParagraph, createSpan } from "../lib/dom.js";
import { isJsonEqual } from "../lib/json.js";
import { moveStage } from "./canvas.js";
import { draft } from "./draft.js";
import { createForm, showFindings } from "./form.js";
import { renderDescription } from "./inputs.js";
import { getNodePath, OUTPUT_KEYS } from "./path.js";
import { listStageKinds } from "./schema.js";

/** @import { Json } from "../lib/json.js" */
/** @import { ConfigPath, SelectHandler } from "./path.js" */
/** @import { ConfigSection } from "./sections.js" */
/**
 * @typedef {object} FormSpec
 * @property {string} title
 * @property {string} [help]
 * @property {ConfigPath} path
 * @property {Json} schema
 * @property {(key: string) => boolean} [includesKey]
 * @property {HTMLElement[]} [actions]
 */

/**
 * @param {ConfigSection} section @param {ConfigPath} itemPath @param {ConfigPath} nodePath
 * @param {SelectHandler} onSelect
 */
export function createInspector(section, itemPath, nodePath, onSelect) {
  const spec = section.isRoutes
    ? getNodeFormSpec(section, itemPath, nodePath, onSelect)
    : getItemFormSpec(section, itemPath);
  const { title, help, path, schema, includesKey, actions = [] } = spec;
  const setValue = (/** @type {Json} */ value) => draft.setValue(path, value ?? {}, true);
  const generalFindings = createDiv("");
  const body = createDiv(
    "body",
    help && createParagraph("help", ...renderDescription(help)),
    generalFindings,
    !section.isList && createNameField(itemPath, onSelect),
    createForm({ schema, path, includesKey, setValue, value: draft.getValue(path), label: title, isRequired: true }),
  );

  const belongsToNode = (/** @type {Json} */ finding) => isJsonEqual(getNodePath(itemPath, finding.path), nodePath);
  const updateFindings = () => {
    const findings = draft.getFindings(itemPath);
    showFindings(body, generalFindings, section.isRoutes ? findings.filter(belongsToNode) : findings);
  };
  updateFindings();
  const header = createElement("header", {}, createHeading(2, title), createDiv("actions", ...actions));
  return { children: [header, body], updateFindings };
}

/** @param {ConfigSection} section @param {ConfigPath} path @returns {FormSpec} */
function getItemFormSpec({ itemLabel, schema }, path) {
  return { title: itemLabel[0].toUpperCase() + itemLabel.slice(1), path, schema };
}

/**
 * @param {ConfigSection} section @param {ConfigPath} routePath @param {ConfigPath} nodePath
 * @param {SelectHandler} onSelect
 * @returns {FormSpec}
 */
function getNodeFormSpec({ schema }, routePath, nodePath, onSelect) {
  if (isJsonEqual(nodePath, routePath)) {
    const includesKey = (/** @type {string} */ key) => key !== "pipeline" && !OUTPUT_KEYS.includes(key);
    return { title: "Route and source", path: routePath, schema, includesKey };
  }
  if (nodePath.at(-1) === "target") {
    return { title: "Target", path: routePath, schema, includesKey: (key) => OUTPUT_KEYS.includes(key) };
  }
  const actions = createStageActions(routePath, nodePath, onSelect);
  const keys = Object.keys(draft.getValue(nodePath) ?? {});
  const kind = listStageKinds().find(({ name }) => isJsonEqual([name], keys));
  if (!kind) return { title: "Stage", path: nodePath, schema: true, actions };
  return {
    title: kind.title,
    help: kind.description,
    path: [...nodePath, kind.name],
    schema: kind.settingsSchema,
    includesKey: (key) => key !== "pipeline",
    actions,
  };
}

/** @param {ConfigPath} routePath @param {ConfigPath} stagePath @param {SelectHandler} onSelect */
function createStageActions(routePath, stagePath, onSelect) {
  const index = Number(stagePath.at(-1));
  const moveToIndex = (/** @type {number} */ newIndex) => onSelect(moveStage(stagePath, stagePath.with(-1, newIndex)));
  const upButton = createIconButton("up", "Move up", () => moveToIndex(index - 1));
  const downButton = createIconButton("down", "Move down", () => moveToIndex(index + 2));
  const removeButton = createIconButton("remove", "Remove this stage", () => {
    draft.setValue(stagePath, undefined);
    onSelect(index > 0 ? stagePath.with(-1, index - 1) : routePath);
  });
  upButton.disabled = index === 0;
  downButton.disabled = index === draft.getValue(stagePath.slice(0, -1)).length - 1;
  return [upButton, downButton, removeButton];
}

/**
 * Creates the input that renames an item of a map, whose name is its key.
 * @param {ConfigPath} itemPath @param {SelectHandler} onSelect
 */
function createNameField(itemPath, onSelect) {
  const mapPath = itemPath.slice(0, -1);
  const name = String(itemPath.at(-1));
  const input = createElement("input", { value: name, className: "code", ariaLabel: "Name" });
  input.onchange = () => {
    const members = draft.getValue(mapPath);
    const newName = input.value.trim();
    if (!newName || newName in members) {
      input.value = name;
      return;
    }
    const entries = Object.entries(members).map(([key, value]) => [key === name ? newName : key, value]);
    draft.setValue(mapPath, Object.fromEntries(entries));
    onSelect([...mapPath, newName]);
  };
  return createDiv("field", createSpan("label", "Name"), input);
}
