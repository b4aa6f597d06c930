// Draws a route as a chain of nodes joined by wires. The layout follows the stage order, so no positions are stored.

import { createDiv, createElement, createHeading, createIcon, createSpan, showDialog } from "../lib/dom.js";
import { formatCount, formatInline, joinDetails } from "../lib/format.js";
import { isJsonEqual, isObject } from "../lib/json.js";
import { draft } from "./draft.js";
import { renderDescription } from "./inputs.js";
import { TARGET_DRAG_TYPE } from "./item_list.js";
import { getNodePath, getStagePath, isPathPrefix } from "./path.js";
import { createEmptyValue, listStageKinds } from "./schema.js";
import { sendsToRoute } from "./sections.js";

/** @import { Json } from "../lib/json.js" */
/** @import { ConfigPath, SelectHandler } from "./path.js" */
/** @import { StageKind } from "./schema.js" */

const NEW_STAGE_DRAG_TYPE = "application/x-kind";
const EXISTING_STAGE_DRAG_TYPE = "application/x-stage";

/** Inserts `stage` at `path`, and returns `path`. @param {ConfigPath} path @param {Json} stage */
function insertStage(path, stage, isContinuation = false) {
  const pipelinePath = path.slice(0, -1);
  const pipeline = draft.getValue(pipelinePath) ?? [];
  draft.setValue(pipelinePath, pipeline.toSpliced(path.at(-1), 0, stage), isContinuation);
  return path;
}

/** Moves a stage, and returns its new path. @param {ConfigPath} fromPath @param {ConfigPath} toPath */
export function moveStage(fromPath, toPath) {
  if (isPathPrefix(fromPath, toPath)) return fromPath;
  const stage = draft.getValue(fromPath);
  const depth = fromPath.length - 1;
  // Removing the stage decrements the indexes of the later stages in its pipeline.
  const isShifted = isPathPrefix(fromPath.slice(0, depth), toPath) && toPath[depth] > fromPath[depth];
  draft.setValue(fromPath, undefined);
  return insertStage(isShifted ? toPath.with(depth, Number(toPath[depth]) - 1) : toPath, stage, true);
}

/**
 * Creates a button for each stage kind. Dragging one onto a wire adds the stage there, and a click adds it at
 * `getInsertionPath()`.
 * @param {() => ConfigPath} getInsertionPath @param {SelectHandler} onSelect
 */
export function createStagePalette(getInsertionPath, onSelect) {
  const buttons = listStageKinds().map(({ name, title, description, variant }) => {
    const button = createElement("button", { draggable: true, title: description }, title);
    button.onclick = () => onSelect(insertStage(getInsertionPath(), createEmptyValue(variant)));
    button.ondragstart = (event) => event.dataTransfer?.setData(NEW_STAGE_DRAG_TYPE, name);
    return button;
  });
  const properties = { className: "stage-palette", role: "group", ariaLabel: "Stages" };
  return createElement("div", properties, createHeading(4, "Stages"), ...buttons);
}

/** @param {ConfigPath} insertionPath @param {SelectHandler} onSelect */
function showStagePicker(insertionPath, onSelect) {
  const buttons = listStageKinds().map(({ title, description, variant }) => {
    const onclick = () => {
      dialog.close();
      onSelect(insertStage(insertionPath, createEmptyValue(variant)));
    };
    const caption = createSpan("muted", ...renderDescription(description));
    return createElement("button", { onclick }, createElement("strong", {}, title), caption);
  });
  const dialog = showDialog("Add a stage", createDiv("body stage-picker", ...buttons));
}

/**
 * Makes `element` a drop target, and returns it.
 * @param {HTMLElement} element @param {Record<string, (data: string) => void>} handlers The handler of each drag type.
 */
function addDropHandlers(element, handlers) {
  const findType = (/** @type {DragEvent} */ event) => event.dataTransfer?.types.find((type) => type in handlers);
  /** @param {DragEvent} event */
  const handleDrag = (event) => {
    const isAccepted = Boolean(findType(event));
    element.classList.toggle("drag-over", isAccepted);
    if (isAccepted) event.preventDefault();
  };
  element.ondragenter = handleDrag;
  element.ondragover = handleDrag;
  element.ondragleave = () => element.classList.remove("drag-over");
  element.ondrop = (event) => {
    event.preventDefault();
    const type = findType(event);
    if (type) handlers[type](event.dataTransfer?.getData(type) ?? "");
  };
  return element;
}

/**
 * @param {ConfigPath} routePath @param {ConfigPath} selectedPath
 * @param {Json} previewResults The `places` of the latest preview, if any. @param {SelectHandler} onSelect
 */
export function createRouteGraph(routePath, selectedPath, previewResults, onSelect) {
  const stageKinds = new Map(listStageKinds().map((kind) => [kind.name, kind]));
  const findings = draft.getFindings(routePath);

  /** @param {ConfigPath} path @param {string} className @param {string} title @param {string} summary */
  const createNode = (path, className, title, summary) => {
    const finding = findings.find((finding) => isJsonEqual(getNodePath(routePath, finding.path), path));
    const badges = previewResults ? createCountBadges(previewResults[getStagePath(routePath, path)]) : [];
    const node = createElement(
      "button",
      { id: `node-${path.join("-")}`, className: `node ${className} ${finding?.severity ?? ""}` },
      createDiv("heading", createElement("strong", {}, title), ...badges),
      createSpan("summary code", summary || "Not set yet"),
      finding && createSpan(`finding ${finding.severity}`, finding.message),
    );
    node.onclick = () => onSelect(path);
    node.ariaCurrent = isJsonEqual(path, selectedPath) ? "true" : null;
    return node;
  };

  /** @param {ConfigPath} insertionPath */
  const createWire = (insertionPath) => {
    const properties = {
      id: `insert-${insertionPath.join("-")}`,
      ariaLabel: `Add a stage at ${getStagePath(routePath, insertionPath)}`,
      title: "Add a stage here",
      onclick: () => showStagePicker(insertionPath, onSelect),
    };
    return addDropHandlers(createDiv("wire", createElement("button", properties, createIcon("add"))), {
      [NEW_STAGE_DRAG_TYPE]: (name) => {
        const { variant } = /** @type {StageKind} */ (stageKinds.get(name));
        onSelect(insertStage(insertionPath, createEmptyValue(variant)));
      },
      [EXISTING_STAGE_DRAG_TYPE]: (fromPath) => onSelect(moveStage(JSON.parse(fromPath), insertionPath)),
    });
  };

  /**
   * Creates the last node of the route or branch at `ownerPath`.
   * @param {ConfigPath} ownerPath @param {ConfigPath} path
   */
  const createTargetNode = (ownerPath, path) => {
    const defaultTarget = draft.getValue(["component", "global", "defaults", "target"]);
    const { target = defaultTarget, publish } = draft.getValue(ownerPath) ?? {};
    const summary = [target, publish?.topic].filter(Boolean).map(formatInline).join(" → ");
    const node =
      ownerPath === routePath
        ? createNode(path, "target", "Target", summary)
        : createElement(
            "button",
            { className: "node target", onclick: () => onSelect(path) },
            createSpan("summary code", summary || "No target yet"),
          );
    return addDropHandlers(node, {
      [TARGET_DRAG_TYPE]: (target) => {
        draft.setValue([...ownerPath, "target"], target);
        onSelect(path);
      },
    });
  };

  /** @param {ConfigPath} path @param {Json} stage */
  const createStageNode = (path, stage) => {
    const [name, settings] = Object.entries(stage ?? {})[0] ?? [];
    const kind = stageKinds.get(name ?? "");
    const summary = formatInline(kind?.hasBranch && isObject(settings) ? omitBranchKeys(settings) : settings);
    const node = createNode(path, "stage", kind?.title ?? name ?? "?", summary);
    node.draggable = true;
    node.ondragstart = (event) => event.dataTransfer?.setData(EXISTING_STAGE_DRAG_TYPE, JSON.stringify(path));
    if (!kind?.hasBranch) return node;
    const branchPath = [...path, kind.name];
    const branch = createDiv("pipeline", ...createPipelineNodes(branchPath), createTargetNode(branchPath, path));
    return createDiv("branch", node, branch);
  };

  /**
   * Creates the stages and wires of the route or branch at `ownerPath`.
   * @param {ConfigPath} ownerPath @returns {HTMLElement[]}
   */
  const createPipelineNodes = (ownerPath) => {
    const pipelinePath = [...ownerPath, "pipeline"];
    const stages = [draft.getValue(pipelinePath) ?? []].flat();
    const nodes = stages.flatMap((stage, index) => {
      const path = [...pipelinePath, index];
      return [createWire(path), createStageNode(path, stage)];
    });
    return [...nodes, createWire([...pipelinePath, stages.length])];
  };

  const { subscribe, source, id } = draft.getValue(routePath);
  const inputs = joinDetails(source, formatInline(subscribe ?? []), sendsToRoute(draft.config, id) && "other routes");
  return createDiv(
    "pipeline",
    createNode(routePath, "source", "Source", inputs),
    ...createPipelineNodes(routePath),
    createTargetNode(routePath, [...routePath, "target"]),
  );
}

/** Creates the badges that count a node's failed and forwarded messages. @param {Json} dispositions */
function createCountBadges(dispositions) {
  const { failed, passed, sent } = dispositions ?? {};
  return [
    failed && createSpan("tag error", `${formatCount(failed.count)} failed`),
    createSpan("tag", formatCount((passed ?? sent)?.count ?? 0)),
  ];
}

/** Returns `settings` without the keys that the nodes of the stage's branch display. @param {Json} settings */
function omitBranchKeys({ pipeline: _pipeline, target: _target, publish: _publish, ...otherSettings }) {
  return otherSettings;
}
