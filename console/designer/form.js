// Generates a form from a JSON Schema. The inputs for single values are in `inputs.js`.

import {
  createButton,
  createDiv,
  createElement,
  createIconButton,
  createLazyDetails,
  createParagraph,
  createSpan,
  setChildren,
} from "../lib/dom.js";
import { formatInline } from "../lib/format.js";
import { isObject } from "../lib/json.js";
import {
  createBooleanInput,
  createEnumSelect,
  createMultiSelect,
  createTextInput,
  renderDescription,
} from "./inputs.js";
import { isPathPrefix } from "./path.js";
import {
  createEmptyValue,
  findVariant,
  getDiscriminator,
  getMemberSchema,
  isIndirect,
  listVariants,
} from "./schema.js";

/** @import { Json } from "../lib/json.js" */
/** @import { FieldBinding } from "./inputs.js" */
/** @import { SchemaVariant } from "./schema.js" */

/**
 * An object with more keys than this shows only its first `PRIMARY_KEY_COUNT` keys and those that are set or required.
 */
const MAX_EXPANDED_KEYS = 7;
const PRIMARY_KEY_COUNT = 4;
/** The label and the control of each kind of variant. */
const VARIANT_KINDS = {
  enum: { label: "By name", createControl: createEnumSelect },
  scalar: { label: "Simple", createControl: createTextInput },
  boolean: { label: "Yes or no", createControl: createBooleanInput },
  any: { label: "Value", createControl: createTextInput },
  list: { label: "List", createControl: createListEditor },
  map: { label: "Group", createControl: createMapEditor },
  object: { label: "Detailed", createControl: createObjectEditor },
};

/**
 * Creates the control for a value, with a drop-down if its schema has several variants.
 * @param {FieldBinding} binding @returns {HTMLElement}
 */
export function createForm(binding) {
  const variants = listVariants(binding.schema);
  let variant = binding.value == null ? variants[0] : findVariant(variants, binding.value);
  const container = createDiv("control");

  /** @param {Json} value */
  const resetValue = (value) => {
    binding.setValue(value);
    renderValue(value);
    focusFirstInput(container, "select, input");
  };
  const createVariantSelect = () => {
    const options = variants.map((option) => {
      return new Option(getDiscriminator(option) ?? VARIANT_KINDS[option.kind].label, "", false, option === variant);
    });
    const select = createElement(
      "select",
      { className: "variant-select", ariaLabel: `Kind of ${binding.label}` },
      ...options,
    );
    select.onchange = () => {
      variant = variants[select.selectedIndex];
      resetValue(createEmptyValue(variant));
    };
    return select;
  };
  /** @param {Json} value */
  const renderValue = (value) => {
    if (isIndirect(value)) {
      const replaceButton = createButton("Replace", () => resetValue(undefined), "borderless");
      setChildren(container, createDiv("indirect", createSpan("code", formatInline(value)), replaceButton));
      return;
    }
    // An imported value may match no variant. It is then edited as JSON.
    const control = variant
      ? VARIANT_KINDS[variant.kind].createControl(variant, { ...binding, value })
      : createTextInput(undefined, binding);
    setChildren(container, variants.length > 1 && createVariantSelect(), control);
  };
  renderValue(binding.value);
  return container;
}

/** @param {Element | null} parent @param {string} selector */
function focusFirstInput(parent, selector) {
  /** @type {HTMLElement | null | undefined} */ (parent?.querySelector(selector))?.focus();
}

/**
 * Creates a control with its label and help text. One with nested fields is collapsible.
 * @param {FieldBinding} binding
 */
function createField(binding) {
  const variants = listVariants(binding.schema);
  const description = binding.schema.description ?? variants[0]?.schema.description;
  const help = description && createParagraph("help", ...renderDescription(description));
  const label = createSpan("label", binding.label, binding.isRequired && createSpan("muted", " required"));
  const field = variants.every(hasNestedFields)
    ? createLazyDetails(label, binding.isRequired || binding.value != null, () => [help, createForm(binding)])
    : createDiv("", label, createForm(binding), help);
  field.classList.add("field");
  field.dataset.path = JSON.stringify(binding.path);
  return field;
}

/** @param {SchemaVariant} variant */
function hasNestedFields(variant) {
  if (variant.kind === "list") return listVariants(getMemberSchema(variant))[0].kind === "object";
  return variant.kind === "object" || variant.kind === "map";
}

/**
 * Sets an object or array, or removes it if it is empty and optional.
 * @param {FieldBinding} binding @param {Json} members
 */
function setMembers(binding, members) {
  binding.setValue(Object.keys(members).length > 0 || binding.isRequired ? structuredClone(members) : undefined);
}

/** @param {SchemaVariant} variant @param {FieldBinding} binding */
function createObjectEditor(variant, binding) {
  const { properties, required = [] } = variant.schema;
  const emptyMembers = properties.type?.const ? createEmptyValue(variant) : {};
  const members = isObject(binding.value) ? { ...binding.value } : emptyMembers;
  const keys = [...new Set([...Object.keys(properties), ...Object.keys(members)])].filter(
    (key) => !properties[key]?.const && (binding.includesKey?.(key) ?? true),
  );
  /** @param {string} key */
  const createMemberField = (key) =>
    createField({
      schema: properties[key] ?? true,
      value: members[key],
      path: [...binding.path, key],
      label: properties[key]?.title ?? key,
      isRequired: required.includes(key),
      setValue(value) {
        if (value === undefined) delete members[key];
        else members[key] = value;
        setMembers(binding, members);
      },
    });
  const isCompact = binding.isCompact && Object.keys(members).length > 0;
  const primaryKeys = keys.filter((key, index) => {
    if (key in members || required.includes(key)) return true;
    return !isCompact && (keys.length <= MAX_EXPANDED_KEYS || index < PRIMARY_KEY_COUNT);
  });
  const collapsedKeys = keys.filter((key) => !primaryKeys.includes(key));
  const moreSettings =
    collapsedKeys.length > 0 &&
    createLazyDetails(createSpan("muted", "More settings"), false, () => collapsedKeys.map(createMemberField));
  return createDiv("fields", ...primaryKeys.map(createMemberField), moreSettings);
}

/** @param {SchemaVariant} variant @param {FieldBinding} binding */
function createListEditor(variant, binding) {
  const schema = getMemberSchema(variant);
  const itemVariants = listVariants(schema);
  if (itemVariants.length === 1 && itemVariants[0].kind === "enum") return createMultiSelect(itemVariants[0], binding);
  const items = Array.isArray(binding.value) ? [...binding.value] : [];
  const createItem = () => createEmptyValue(itemVariants[0]);
  const saveItems = () => setMembers(binding, items);
  /** @param {number} index @param {string} label */
  const createControls = (index, label) => {
    /** @param {Json} value */
    const setValue = (value) => {
      items[index] = value ?? createItem();
      saveItems();
    };
    const path = [...binding.path, index];
    return [createForm({ schema, value: items[index], path, label, isRequired: true, isCompact: true, setValue })];
  };
  return createEntryList(binding.label, items, createItem, createControls, saveItems);
}

/** @param {SchemaVariant} variant @param {FieldBinding} binding */
function createMapEditor(variant, binding) {
  const schema = getMemberSchema(variant);
  const entries = Object.entries(isObject(binding.value) ? binding.value : {});
  const createEntry = () => ["", createEmptyValue(listVariants(schema)[0])];
  const saveEntries = () => setMembers(binding, Object.fromEntries(entries.filter(([key]) => key !== "")));
  /** @param {number} index @param {string} label */
  const createControls = (index, label) => {
    const entry = entries[index];
    const keyInput = createElement("input", {
      value: entry[0],
      placeholder: "Name",
      ariaLabel: `Name of ${label}`,
      className: "code",
    });
    keyInput.oninput = () => {
      entry[0] = keyInput.value.trim();
      saveEntries();
    };
    /** @param {Json} value */
    const setValue = (value) => {
      entry[1] = value ?? "";
      saveEntries();
    };
    const path = [...binding.path, entry[0]];
    return [
      keyInput,
      createForm({ schema, value: entry[1], path, label, isRequired: true, isCompact: true, setValue }),
    ];
  };
  return createEntryList(binding.label, entries, createEntry, createControls, saveEntries);
}

/**
 * Creates a row for each of `items`, with buttons that add and remove items in that array.
 * @param {string} label @param {Json[]} items @param {() => Json} createItem
 * @param {(index: number, label: string) => HTMLElement[]} createControls @param {() => void} saveItems
 */
function createEntryList(label, items, createItem, createControls, saveItems) {
  const container = createDiv("entries");
  const addItem = () => {
    items.push(createItem());
    renderRows();
    focusFirstInput(addButton.previousElementSibling, "input, select, textarea");
  };
  const addButton = createButton("Add", addItem, "borderless add");
  addButton.ariaLabel = `Add to ${label}`;
  /** @param {number} index */
  const createRow = (index) => {
    const itemLabel = `${label} ${index + 1}`;
    const removeButton = createIconButton("close", `Remove ${itemLabel}`, () => {
      items.splice(index, 1);
      saveItems();
      renderRows();
      addButton.focus();
    });
    return createDiv("entry", createDiv("members", ...createControls(index, itemLabel)), removeButton);
  };
  const renderRows = () => setChildren(container, ...items.map((_, index) => createRow(index)), addButton);
  renderRows();
  return container;
}

/**
 * Shows each finding below the innermost visible field of `form` that contains its path, or else in `fallback`.
 * @param {HTMLElement} form @param {HTMLElement} fallback @param {Json[]} findings
 */
export function showFindings(form, fallback, findings) {
  for (const previous of form.querySelectorAll(".finding")) previous.remove();
  const fields = /** @type {HTMLElement[]} */ ([...form.querySelectorAll("[data-path]")]);
  for (const { path, message, severity } of findings) {
    // A finding about a missing key has the path of the parent object, and names the key in its message.
    const fieldPath = [...path, message.match(/^needs (?:the key|a) "(\w+)"/)?.[1]];
    const field = fields.findLast(
      (field) => isPathPrefix(JSON.parse(field.dataset.path ?? ""), fieldPath) && field.checkVisibility(),
    );
    const paragraph = createParagraph(`finding ${severity}`, message);
    const control = field?.matches("details:not([open])") ? null : field?.querySelector(":scope > .control");
    if (control) control.after(paragraph);
    else fallback.append(paragraph);
  }
}
