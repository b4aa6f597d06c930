// The editable sections of the draft, such as routes and streams, and operations on their items.

import { isJsonEqual, isObject } from "../lib/json.js";
import { draft, getQualifiedName } from "./draft.js";
import { ROUTES_PATH } from "./path.js";
import { createEmptyValue, getMemberSchema, getSchemaAt, listVariants } from "./schema.js";

/** @import { Json } from "../lib/json.js" */
/** @import { ConfigPath } from "./path.js" */
/**
 * @typedef {object} ConfigSection
 * @property {string[]} path
 * @property {string} key The last key of `path`.
 * @property {string} itemLabel
 * @property {boolean} isRoutes
 * @property {boolean} isTarget Whether a route can send to an item, as `<itemLabel>:<name>`.
 * @property {boolean} isList Whether the section is an array. Otherwise it is a map from names to items.
 * @property {Json} schema The schema of one item.
 */

/** The name of one item, by section key. @type {Record<string, string>} */
const ITEM_LABELS = {
  instances: "route",
  streams: "stream",
  connections: "connection",
  payloadshapes: "payload shape",
  datamodels: "model",
  datacontracts: "contract",
  streamprocessors: "processor",
};
const TARGET_SECTION_KEYS = ["instances", "streams", "connections"];

/** @param {string} sectionKey */
export const getItemLabel = (sectionKey) => ITEM_LABELS[sectionKey] ?? sectionKey;

/** Returns the editable sections that the schema of this build contains. @returns {ConfigSection[]} */
export function listSections() {
  return /** @type {string[][]} */ (draft.source.parts).filter(getSchemaAt).map((path) => {
    const [variant] = listVariants(getSchemaAt(path));
    const key = path[path.length - 1];
    return {
      path,
      key,
      itemLabel: getItemLabel(key),
      isRoutes: isJsonEqual(path, ROUTES_PATH),
      isTarget: TARGET_SECTION_KEYS.includes(key),
      isList: variant.kind === "list",
      schema: getMemberSchema(variant),
    };
  });
}

/** @param {ConfigSection} section @param {Json} config @returns {{name: string, path: ConfigPath, value: Json}[]} */
export function listItems({ path, isList }, config = draft.config) {
  return Object.entries(draft.getValue(path, config) ?? {}).map(([key, value]) => ({
    name: isList ? getQualifiedName(value) : key,
    path: [...path, isList ? Number(key) : key],
    value,
  }));
}

/**
 * Adds an item with an unused name, and returns its path.
 * @param {ConfigSection} section @param {Json} settings @returns {ConfigPath}
 */
export function addItem(section, settings = {}) {
  const [variant] = listVariants(section.schema);
  const usedNames = listItems(section).map((item) => item.name);
  const prefix = section.itemLabel.replace(" ", "_");
  let suffix = 1;
  while (usedNames.some((name) => name.startsWith(`${prefix}${suffix}`))) suffix++;
  const name = `${prefix}${suffix}`;
  if (section.isList) {
    const nameKey = variant.schema.properties?.id ? "id" : "name";
    const item = { [nameKey]: name, ...createEmptyValue(variant), ...settings };
    draft.setValue(section.path, [...(draft.getValue(section.path) ?? []), item]);
  } else {
    draft.setValue([...section.path, name], createEmptyValue(variant));
  }
  return [...section.path, section.isList ? usedNames.length : name];
}

/**
 * Adds the items of `imported` to the draft, replacing those with the same name, and returns their paths.
 * @param {Json} imported A config, a route or a list of routes.
 */
export function importItems(imported) {
  const isRoutes = Array.isArray(imported) || imported?.id;
  const config = isRoutes ? { component: { instances: [imported].flat() } } : imported;
  const importedPaths = [];
  for (const section of listSections()) {
    const newItems = listItems(section, config).filter(({ value }) => isObject(value));
    if (newItems.length === 0) continue;
    const merged = new Map([...listItems(section), ...newItems].map(({ name, value }) => [name || value, value]));
    draft.setValue(section.path, section.isList ? [...merged.values()] : Object.fromEntries(merged));
    const newValues = new Set(newItems.map(({ value }) => value));
    for (const { path, value } of listItems(section)) {
      if (newValues.has(value)) importedPaths.push(path);
    }
  }
  return importedPaths;
}

/** Returns every value that a route's `target` can have. */
export function listTargets() {
  const namedTargets = listSections()
    .filter((section) => section.isTarget)
    .flatMap((section) => listItems(section).map(({ name }) => `${section.itemLabel}:${name}`));
  return ["local", "northbound", ...namedTargets, "none"];
}

/**
 * Returns whether `value` contains the target `route:<routeId>` at any depth.
 * @param {Json} value @param {string} routeId
 */
export const sendsToRoute = (value, routeId) => JSON.stringify(value).includes(JSON.stringify(`route:${routeId}`));
