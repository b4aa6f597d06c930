// `Draft` holds the config that is being edited, with its undo history and its latest validation result.

import { callApi } from "../lib/api.js";
import { isJsonEqual, isObject } from "../lib/json.js";
import { getName } from "../lib/status.js";
import { isPathPrefix } from "./path.js";

/** @import { Json } from "../lib/json.js" */
/** @import { ConfigPath } from "./path.js" */

const MAX_UNDO_STEPS = 100;
/** When typing pauses for this long, the draft is validated and the next keystroke starts a new undo step. */
const DEBOUNCE_MS = 400;

/** Returns `name` or `name:version`, or an empty string if `item` has no name. @param {Json} item @returns {string} */
export function getQualifiedName(item) {
  return [getName(item), item?.version].filter((value) => value != null && !isObject(value)).join(":");
}

/** Returns whether `value` is an array whose items all have distinct, non-empty names. @param {Json} value */
const isNamedList = (value) =>
  Array.isArray(value) && new Set([...value.map(getQualifiedName), ""]).size > value.length;

/**
 * Applies the changes between `base` and `local` to `remote`. On a conflict, `local` takes precedence.
 * @param {Json} base @param {Json} local @param {Json} remote @returns {Json}
 */
function mergeThreeWay(base, local, remote) {
  if (isJsonEqual(base, local)) return remote;
  if (isJsonEqual(base, remote)) return local;
  const areLists = [base ?? [], local, remote].every(isNamedList);
  if (!areLists && ![base ?? {}, local, remote].every(isObject)) return local;
  /** @type {(value: Json) => Map<string, Json>} */
  const indexMembers = (value) =>
    new Map(
      areLists ? value?.map((/** @type {Json} */ item) => [getQualifiedName(item), item]) : Object.entries(value ?? {}),
    );
  const [baseMembers, localMembers, remoteMembers] = [base, local, remote].map(indexMembers);
  const merged = [...new Set([...remoteMembers.keys(), ...localMembers.keys()])]
    .map((key) => [key, mergeThreeWay(baseMembers.get(key), localMembers.get(key), remoteMembers.get(key))])
    .filter(([, member]) => member !== undefined);
  return areLists ? merged.map(([, item]) => item) : Object.fromEntries(merged);
}

/**
 * Returns a copy of `parent` with `value` at `path`. The value `undefined` removes the member.
 * @param {Json} parent @param {ConfigPath} path @param {Json} value @returns {Json}
 */
function copyWithValue(parent, path, value) {
  if (path.length === 0) return value;
  const [segment, ...remainingPath] = path;
  const member = copyWithValue(parent?.[segment], remainingPath, value);
  if (Array.isArray(parent)) {
    return member === undefined ? parent.toSpliced(Number(segment), 1) : parent.with(Number(segment), member);
  }
  const copy = { ...parent, [segment]: member };
  if (member === undefined) delete copy[segment];
  return copy;
}

/**
 * Dispatches "edit" when the config changes, with a `detail` of true if the form must be rebuilt. Dispatches
 * "statechange" when the draft has been validated or saved.
 */
class Draft extends EventTarget {
  /** The base of the draft, from `GET source`: `{name, revision, config, parts, readOnly}`. @type {Json} */
  source;
  /** It is treated as immutable, so the undo stack can share its subtrees. @type {Json} */
  config;
  /** The latest response of `POST validate`. @type {Json} */
  validation = { valid: true, findings: [], diff: [] };
  /** @type {Json} */
  #savedConfig;
  /** @type {Json[]} */
  #undoStack = [];
  /** @type {number | undefined} */
  #validationTimer;

  get isChanged() {
    return !isJsonEqual(this.config, this.source?.config);
  }

  get isUnsaved() {
    return this.isChanged && !isJsonEqual(this.config, this.#savedConfig);
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  get requestBody() {
    return { config: this.config, revision: this.source.revision };
  }

  /** Fetches the current config, and rebases the draft's changes onto it. The first call loads the saved draft. */
  async loadSource() {
    const source = await callApi("GET", "source");
    if (source.revision === this.source?.revision) return;
    const { base, config } = (this.source ? { base: this.source.config, config: this.config } : source.saved) ?? {};
    this.#savedConfig = source.saved && mergeThreeWay(source.saved.base, source.saved.config, source.config);
    this.source = source;
    this.config = mergeThreeWay(base, config, source.config);
    this.#undoStack = [];
    this.#notifyEdited(true);
  }

  /** @param {ConfigPath} path @returns {Json} */
  getValue(path, config = this.config) {
    return path.reduce((parent, segment) => parent?.[segment], config);
  }

  /**
   * Sets the value at `path`, or removes it if `value` is undefined. A continuation, such as a further keystroke,
   * shares the undo step of the previous change and does not rebuild the form.
   * @param {ConfigPath} path @param {Json} value
   */
  setValue(path, value, isContinuation = false) {
    if (!isContinuation || this.#validationTimer === undefined) {
      this.#undoStack = [...this.#undoStack, this.config].slice(-MAX_UNDO_STEPS);
    }
    this.config = copyWithValue(this.config, path, value);
    this.#notifyEdited(!isContinuation);
  }

  /** Returns the findings at or below `path`. @param {ConfigPath} path @returns {Json[]} */
  getFindings(path) {
    return this.validation.findings.filter((/** @type {Json} */ finding) => isPathPrefix(path, finding.path));
  }

  undoEdit() {
    this.config = this.#undoStack.pop() ?? this.config;
    this.#notifyEdited(true);
  }

  async validateConfig() {
    const validatedConfig = this.config;
    const validation = await this.postRequest("validate", this.requestBody);
    if (validatedConfig === this.config) {
      this.validation = validation;
      this.dispatchEvent(new Event("statechange"));
    }
    return validation;
  }

  /**
   * Posts a request that names a revision. If that revision is stale, it rebases the draft and then rejects.
   * @param {string} endpoint @param {Json} body
   */
  async postRequest(endpoint, body) {
    try {
      return await callApi("POST", endpoint, body);
    } catch (error) {
      if (Object(error).status !== 409) throw error;
      await this.loadSource();
      throw new Error("The config was changed elsewhere. Your draft is now based on it; review it and try again.");
    }
  }

  async saveChanges() {
    const { config } = this;
    await callApi("PUT", "draft", { config, base: this.source.config });
    this.#savedConfig = config;
    this.dispatchEvent(new Event("statechange"));
  }

  async discardChanges() {
    await callApi("DELETE", "draft");
    this.#savedConfig = undefined;
    this.setValue([], this.source.config);
  }

  /** @param {string} note */
  async releaseChanges(note) {
    await this.postRequest("release", { ...this.requestBody, note });
    await callApi("DELETE", "draft");
    await this.loadSource();
    // The released config has its secrets redacted, including those that were entered in this draft.
    this.config = this.source.config;
    this.#savedConfig = undefined;
    this.#undoStack = [];
    this.#notifyEdited(true);
  }

  /** Schedules a validation and dispatches "edit". @param {boolean} rebuildsForm */
  #notifyEdited(rebuildsForm) {
    clearTimeout(this.#validationTimer);
    const runValidation = () => {
      this.#validationTimer = undefined;
      // The error is ignored: the header shows when the processor is unreachable, and the next edit retries.
      this.validateConfig().catch(() => {});
    };
    this.#validationTimer = setTimeout(runValidation, rebuildsForm ? 0 : DEBOUNCE_MS);
    this.dispatchEvent(new CustomEvent("edit", { detail: rebuildsForm }));
  }
}

export const draft = new Draft();

addEventListener("beforeunload", (event) => {
  if (draft.isUnsaved) event.preventDefault();
});
