// Reads the config's JSON Schema. A `SchemaVariant` is one of the alternative types that a value may have.

import { isObject } from "../lib/json.js";

/** @import { Json } from "../lib/json.js" */
/**
 * @typedef {object} SchemaVariant
 * @property {"enum" | "scalar" | "boolean" | "list" | "map" | "object" | "any"} kind
 * @property {Json} schema
 * @property {string} [name] The name of the schema definition, such as `Path`.
 * @property {string[]} types The JSON types of a scalar.
 * @property {{value: Json, description?: string}[]} choices The values of an enum, or suggestions for a scalar.
 */
/**
 * @typedef {object} StageKind
 * @property {string} name
 * @property {string} title
 * @property {string} description
 * @property {Json} settingsSchema
 * @property {boolean} hasBranch Whether the stage has a nested pipeline.
 * @property {SchemaVariant} variant
 */

/** @type {Json} */
let rootSchema;

/** @param {Json} schema */
export function setRootSchema(schema) {
  rootSchema = schema;
}

/** Returns the variants of `schema`, with its enums, strings and numbers merged into one. @param {Json} schema */
export function listVariants(schema) {
  /** @type {SchemaVariant[]} */
  const variants = [];
  const isMergeable = (/** @type {SchemaVariant} */ { kind }) => kind === "enum" || kind === "scalar";
  for (const variant of flattenSchema(schema)) {
    const merged = isMergeable(variant) && variants.find(isMergeable);
    if (merged) {
      if (variant.kind === "scalar") merged.kind = "scalar";
      merged.types.push(...variant.types);
      merged.choices.push(...variant.choices);
    } else {
      variants.push(variant);
    }
  }
  return variants;
}

/**
 * Resolves `$ref`, `anyOf` and `oneOf` into a list of variants.
 * @param {Json} schema @param {string} [name] @returns {SchemaVariant[]}
 */
function flattenSchema(schema, name) {
  /** @param {SchemaVariant["kind"]} kind @param {Partial<SchemaVariant>} overrides @returns {SchemaVariant} */
  const createVariant = (kind, overrides = {}) => ({ kind, schema, name, types: [], choices: [], ...overrides });
  const definitionName = schema.$ref && decodeURIComponent(schema.$ref.split("/").at(-1));
  if (definitionName && definitionName !== "Indirect") {
    return flattenSchema(rootSchema.$defs[definitionName], definitionName);
  }
  const alternatives = schema.anyOf ?? schema.oneOf;
  if (alternatives) return alternatives.flatMap((/** @type {Json} */ alternative) => flattenSchema(alternative, name));
  /** @type {Json[] | undefined} */
  const values = "const" in Object(schema) ? [schema.const] : schema.enum;
  if (values) {
    const choices = values
      .filter((value) => value !== null)
      .map((value) => ({ value, description: schema.description }));
    return [createVariant("enum", { choices })];
  }
  if (!schema.type) return schema.properties ? [createVariant("object")] : [createVariant("any"), createVariant("map")];
  return [schema.type].flat().flatMap((type) => {
    // The object type of an `Indirect` value is its `$env` or `$file` form, which a draft cannot add.
    if (type === "null" || (type === "object" && definitionName)) return [];
    if (type === "object") return createVariant(schema.properties ? "object" : "map");
    if (type === "array") return createVariant("list");
    return type === "boolean" ? createVariant("boolean") : createVariant("scalar", { types: [type] });
  });
}

/**
 * Returns the tag of an object in a union: the constant value of its `type`, or its only key.
 * @param {SchemaVariant} variant
 */
export function getDiscriminator({ schema }) {
  const keys = Object.keys(schema.properties ?? {});
  return schema.properties?.type?.const ?? (keys.length === 1 && schema.required?.length === 1 ? keys[0] : undefined);
}

/**
 * Returns the first of `variants` that matches `value`.
 * @param {SchemaVariant[]} variants @param {Json} value @returns {SchemaVariant | undefined}
 */
export function findVariant(variants, value) {
  return variants.find((variant) => {
    const { kind } = variant;
    const tag = variants.length > 1 && getDiscriminator(variant);
    if (kind === "object" && tag) return isObject(value) && (value.type === tag || tag in value);
    if (kind === "enum") return variant.choices.some((choice) => choice.value === value);
    if (kind === "scalar") return typeof value === "string" || typeof value === "number" || isIndirect(value);
    if (kind === "any") return !isObject(value);
    if (kind === "map") return isObject(value);
    return kind === (Array.isArray(value) ? "list" : typeof value);
  });
}

/** Returns whether `value` refers to an environment variable or a file. @param {Json} value */
export const isIndirect = (value) => isObject(value) && ("$env" in value || "$file" in value);

/** Returns the minimal value of `variant`. @param {SchemaVariant} variant @returns {Json} */
export function createEmptyValue(variant) {
  const { kind, schema, choices } = variant;
  const tag = getDiscriminator(variant);
  if (tag && schema.properties.type?.const) return { type: tag };
  if (tag) return { [tag]: createEmptyValue(listVariants(schema.properties[tag])[0]) };
  return { enum: choices[0]?.value, boolean: false, list: [], map: {}, object: {}, scalar: "", any: "" }[kind];
}

/**
 * Returns the schema of the value at `path`, or undefined if this build has no such key.
 * @param {string[]} path @returns {Json}
 */
export function getSchemaAt(path) {
  return path.reduce((schema, key) => schema && listVariants(schema)[0]?.schema.properties?.[key], rootSchema);
}

/** Returns the schema of a list's items or a map's values. @param {SchemaVariant} variant */
export const getMemberSchema = ({ schema }) => schema.items ?? schema.additionalProperties ?? true;

/** @returns {StageKind[]} */
export function listStageKinds() {
  const [routeList] = listVariants(getSchemaAt(["component", "instances"]));
  const [route] = listVariants(getMemberSchema(routeList));
  return listVariants(route.schema.properties.pipeline.items).map((variant) => {
    const name = getDiscriminator(variant);
    const { description, properties } = variant.schema;
    const settingsSchema = properties[name];
    const hasBranch = listVariants(settingsSchema).some(({ schema }) => schema.properties?.pipeline);
    return { name, title: settingsSchema.title ?? name, description, settingsSchema, hasBranch, variant };
  });
}
