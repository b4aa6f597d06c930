// Functions on JSON values. None of them uses the DOM.

/** @typedef {any} Json */

const MAX_FLATTENED_ARRAY_ITEMS = 32;

/** Returns whether `value` is a JSON object, which excludes arrays and null. @param {Json} value */
export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** Returns whether two values serialize to the same JSON, so key order matters. @param {Json} a @param {Json} b */
export const isJsonEqual = (a, b) => JSON.stringify(a) === JSON.stringify(b);

/** Parses `text` as JSON, and returns `text` itself if that fails. @param {string} text @returns {Json} */
export function parseJsonOrText(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

/**
 * Returns each scalar in `value` with its path, which starts with `path`. Long arrays are truncated.
 * @param {Json} value @param {string} path @returns {[string, Json][]}
 */
export function flattenJson(value, path) {
  if (Array.isArray(value)) {
    return value.slice(0, MAX_FLATTENED_ARRAY_ITEMS).flatMap((item, index) => flattenJson(item, `${path}[${index}]`));
  }
  if (!isObject(value)) return [[path, value]];
  return Object.entries(value).flatMap(([key, member]) => flattenJson(member, path ? `${path}.${key}` : key));
}
