// Paths into the config, and how they map to the nodes of a route on the canvas.
//
// A node's path is that of its route (the source node), of its route's `target`, or of its stage.

/** The keys and indexes from the root of the config to a value. @typedef {(string | number)[]} ConfigPath */
/** Selects the item or node at `path`. @typedef {(path: ConfigPath) => void} SelectHandler */

export const ROUTES_PATH = ["component", "instances"];
/** The keys of a route that its target node edits. */
export const OUTPUT_KEYS = ["target", "publish", "onError"];

/** @param {ConfigPath} prefix @param {ConfigPath} path */
export const isPathPrefix = (prefix, path) => prefix.every((segment, index) => segment === path[index]);

/**
 * Returns the name of a node in a preview response: `in`, `out`, or stage indexes such as `2` and `2.0`.
 * @param {ConfigPath} routePath @param {ConfigPath} nodePath
 */
export function getStagePath(routePath, nodePath) {
  const segments = nodePath.slice(routePath.length);
  return segments.filter((segment) => typeof segment === "number").join(".") || (segments.length > 0 ? "out" : "in");
}

/**
 * Returns the path of the node that edits the value at `path`.
 * @param {ConfigPath} routePath @param {ConfigPath} path
 */
export function getNodePath(routePath, path) {
  const stageDepth = path.findLastIndex(
    (segment, index) => typeof segment === "number" && path[index - 1] === "pipeline",
  );
  if (stageDepth > 0) return path.slice(0, stageDepth + 1);
  return OUTPUT_KEYS.includes(String(path[routePath.length])) ? [...routePath, "target"] : routePath;
}
