// The models view: data models, their contracts, and the stream processors that implement each contract.

import { callApi } from "../lib/api.js";
import {
  createDesignerLink,
  createDiv,
  createElement,
  createEmptyState,
  createHeading,
  createParagraph,
  createSpan,
  createTable,
  createTableRow,
  setText,
} from "../lib/dom.js";
import { formatInline, formatQuantity, formatRate, joinDetails } from "../lib/format.js";
import { statusStore, updateStateBadge } from "../lib/status.js";

/** @import { Json } from "../lib/json.js" */
/** The response of `GET models`. @typedef {Record<"models" | "contracts" | "processors", Json[]>} ModelCatalog */

const formatReference = (/** @type {Json} */ { name, version }) => (version ? `${name}:${version}` : name);

/** @param {AbortSignal} signal */
export async function createView(signal) {
  /** @type {ModelCatalog} */
  const catalog = await callApi("GET", "models");
  const { models, contracts, processors } = catalog;
  const title = createHeading(1, "Models");
  const addLink = createDesignerLink({ add: "datamodels" }, "New model", "button primary");
  if (models.length === 0) {
    const hint =
      "A model names the fields of a machine type. A contract enforces it, and a processor computes it from raw tags.";
    const card = createDiv("card", createEmptyState("No data models yet", hint, addLink));
    return createDiv("page", createDiv("heading", title), card);
  }
  const counts = joinDetails(
    formatQuantity(models.length, "model"),
    formatQuantity(contracts.length, "contract"),
    formatQuantity(processors.length, "processor"),
  );
  const heading = createDiv("heading", createDiv("", title, createParagraph("muted", counts)), addLink);
  return createDiv("page", heading, ...models.map((model) => createModelCard(model, catalog, signal)));
}

/** @param {Json} model @param {ModelCatalog} catalog @param {AbortSignal} signal */
function createModelCard(model, { models, contracts, processors }, signal) {
  const reference = formatReference(model);
  const refersToModel = (/** @type {Json} */ item) => item.model === reference;
  const contractCards = contracts
    .filter(refersToModel)
    .map((contract) => createContractCard(contract, processors, signal));
  const parents = models.filter((other) => other !== model && other.fields.some(refersToModel)).map(formatReference);
  const hint = parents.length > 0 ? `A part of ${parents.join(", ")}.` : "No contract uses this model yet.";
  const title = createHeading(2, createEditLink("datamodels", model));
  const heading = createDiv("heading", title, createSpan("muted", model.description));
  const fieldTable = createTable(["Field", "Type", "Constraints"], ...model.fields.map(createFieldRow));
  const emptyNote = contractCards.length === 0 && createParagraph("muted", hint);
  const sidebar = createElement("aside", {}, createHeading(4, "Contracts"), ...contractCards, emptyNote);
  return createDiv("card model", createDiv("", heading, fieldTable), sidebar);
}

/** @param {Json} contract @param {Json[]} allProcessors @param {AbortSignal} signal */
function createContractCard(contract, allProcessors, signal) {
  const processors = allProcessors.filter((processor) => contract.processors.includes(processor.name));
  const retention = contract.retentionDays && `retained ${formatQuantity(contract.retentionDays, "day")}`;
  const details = joinDetails(contract.table && `table ${contract.table}`, retention);
  return createDiv(
    "contract",
    createDiv("heading", createEditLink("datacontracts", contract), createSpan("muted", details)),
    ...processors.map((processor) => createProcessorDetails(processor, signal)),
    processors.length === 0 && createParagraph("muted", "No processor uses this contract yet."),
  );
}

/** @param {string} section @param {Json} item */
function createEditLink(section, item, label = formatReference(item)) {
  return createDesignerLink({ section, name: item.name }, label);
}

/** @param {Json} field */
function createFieldRow({ path, type, shape, model, constraints }) {
  const name = createSpan("code", path, model && createSpan("tag", model));
  return createTableRow(name, type ?? shape, createSpan("muted", formatInline(constraints)));
}

/** @param {Json} processor @param {AbortSignal} signal */
function createProcessorDetails(processor, signal) {
  const badge = createSpan("pill");
  const rateText = createSpan("muted");
  statusStore.addStatusListener(signal, ({ routes }) => {
    updateStateBadge(badge, routes.find((/** @type {Json} */ { id }) => id === processor.route) ?? { idle: true });
    const rates = processor.route ? statusStore.getSeries("out", processor.route) : [];
    setText(rateText, `${formatRate(rates.at(-1) ?? 0)} /s`);
  });
  const lines = [
    ...Object.entries(processor.sources).map(([variable, topic]) => `${variable} ← ${topic}`),
    "",
    ...Object.entries(processor.mapping).map(([field, expression]) => `${field} = ${expression}`),
    "",
    `→ ${processor.topic}`,
  ];
  return createElement(
    "details",
    {},
    createElement("summary", {}, createSpan("name", processor.name), rateText, badge),
    createElement("pre", { className: "json" }, lines.join("\n")),
    createEditLink("streamprocessors", processor, "Edit in the designer"),
  );
}
