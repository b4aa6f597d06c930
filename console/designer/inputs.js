// The form inputs for single values. `form.js` combines them into objects, lists and maps.

import { createElement } from "../lib/dom.js";
import { parseJsonOrText } from "../lib/json.js";

/** @import { Json } from "../lib/json.js" */
/** @import { ConfigPath } from "./path.js" */
/** @import { SchemaVariant } from "./schema.js" */
/**
 * Connects a control to a value in the draft.
 * @typedef {object} FieldBinding
 * @property {Json} schema
 * @property {Json} value
 * @property {ConfigPath} path
 * @property {string} label
 * @property {(value: Json) => void} setValue Passing `undefined` removes the value.
 * @property {boolean} [isRequired]
 * @property {boolean} [isCompact] Whether an object collapses its unset keys, as an item of a list or map does.
 * @property {(key: string) => boolean} [includesKey] Returns whether a key of an object belongs in this form.
 */

/** Converts the backtick spans of a schema description to `code` elements. @param {string} text */
export function renderDescription(text) {
  return text.split("`").map((segment, index) => (index % 2 ? createElement("code", {}, segment) : segment));
}

/**
 * Sets the autocomplete values of the inputs for the schema definition `name`.
 * @param {string} name @param {string[]} values
 */
export function setSuggestions(name, values) {
  const id = `suggest-${name}`;
  const list = document.getElementById(id) ?? createElement("datalist", { id });
  if ([...list.children].map((option) => option.textContent).join() === values.join()) return;
  list.replaceChildren(...values.map((value) => new Option(value)));
  document.body.append(list);
}

/**
 * Creates a text input. Unless `variant` is a scalar, text that is valid JSON is stored as the parsed value.
 * @param {SchemaVariant | undefined} variant @param {FieldBinding} binding
 */
export function createTextInput(variant, { value, path, label, schema, isRequired, setValue }) {
  const acceptsJson = variant?.kind !== "scalar";
  const acceptsNumbers = variant?.types.some((type) => type !== "string");
  const isPlainText = typeof value === "string" && (!acceptsJson || parseJsonOrText(value) === value);
  const text = value == null || isPlainText ? (value ?? "") : JSON.stringify(value, null, 2);
  const isScript = /(^|\.)script(\.source)?$/.test(path.join("."));
  const isSecret = variant?.schema.writeOnly && /password|secret|token|key/i.test(String(path.at(-1)));

  const isMultiline = isScript || text.includes("\n");
  const input = isMultiline
    ? createElement("textarea")
    : createElement("input", { type: isSecret ? "password" : "text" });
  Object.assign(input, {
    value: text,
    ariaLabel: label,
    spellcheck: false,
    autocapitalize: "off",
    placeholder: schema.default ?? "",
    autocomplete: isSecret ? "new-password" : "off",
  });
  if (path.at(-1) !== "description") input.className = "code";
  const listName = variant?.name ?? label;
  const suggestions = variant?.choices.map((choice) => String(choice.value)) ?? [];
  if (suggestions.length > 0) setSuggestions(listName, suggestions);
  input.setAttribute("list", `suggest-${listName}`);
  if (acceptsNumbers && !variant?.types.includes("string")) input.inputMode = "decimal";
  input.oninput = () => {
    const parsed = parseJsonOrText(input.value);
    if (input.value === "") setValue(isRequired && !acceptsNumbers ? "" : undefined);
    else setValue(acceptsJson || (acceptsNumbers && typeof parsed === "number") ? parsed : input.value);
  };
  return input;
}

/** @param {SchemaVariant} variant @param {FieldBinding} binding */
export function createEnumSelect({ choices }, { value, label, isRequired, setValue }) {
  const options = choices.map((choice) =>
    createElement(
      "option",
      { selected: choice.value === value, title: choice.description ?? "" },
      String(choice.value),
    ),
  );
  const select = createElement(
    "select",
    { ariaLabel: label },
    new Option(isRequired ? "Choose" : "Default"),
    ...options,
  );
  select.onchange = () => setValue(choices[select.selectedIndex - 1]?.value);
  return select;
}

/**
 * Creates a toggle button for each choice. The value lists the choices in the order of their selection.
 * @param {SchemaVariant} variant @param {FieldBinding} binding
 */
export function createMultiSelect({ choices }, { value, label, setValue }) {
  const selected = new Set(value ?? []);
  const buttons = [...new Set([...choices.map((choice) => choice.value), ...selected])].map((name) => {
    const title = choices.find((choice) => choice.value === name)?.description ?? "";
    const button = createElement(
      "button",
      { type: "button", title, ariaPressed: String(selected.has(name)) },
      String(name),
    );
    button.onclick = () => {
      if (selected.has(name)) selected.delete(name);
      else selected.add(name);
      button.ariaPressed = String(selected.has(name));
      setValue(selected.size > 0 ? [...selected] : undefined);
    };
    return button;
  });
  return createElement("div", { className: "chips", role: "group", ariaLabel: label }, ...buttons);
}

/**
 * Creates a checkbox, or a drop-down if the schema has no default, so that "unset" can be selected.
 * @param {SchemaVariant} variant @param {FieldBinding} binding
 */
export function createBooleanInput(variant, binding) {
  const { value, label, schema, isRequired, setValue } = binding;
  if (typeof schema.default !== "boolean") {
    return createEnumSelect({ ...variant, choices: [{ value: true }, { value: false }] }, binding);
  }
  const checked = value ?? schema.default;
  const input = createElement("input", { type: "checkbox", role: "switch", checked, ariaLabel: label });
  input.onchange = () => setValue(input.checked === schema.default && !isRequired ? undefined : input.checked);
  return input;
}
