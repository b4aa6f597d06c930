// The designer view. `Designer` holds the selection and lays out the item list, canvas, preview and inspector.

import { callApi } from "../lib/api.js";
import { createControls } from "../lib/controls.js";
import {
  createButton,
  createDiv,
  createElement,
  createEmptyState,
  createHeading,
  createIconButton,
  runAction,
  setChildren,
  showToast,
} from "../lib/dom.js";
import { isJsonEqual } from "../lib/json.js";
import { getName, statusStore } from "../lib/status.js";
import { createRouteGraph, createStagePalette } from "./canvas.js";
import { draft } from "./draft.js";
import { setSuggestions } from "./inputs.js";
import { createInspector } from "./inspector.js";
import { createItemList } from "./item_list.js";
import { getNodePath, getStagePath, isPathPrefix } from "./path.js";
import { RoutePreview } from "./preview.js";
import { setRootSchema } from "./schema.js";
import { addItem, listItems, listSections, listTargets } from "./sections.js";
import { createToolbar, handleShortcut } from "./toolbar.js";

/** @import { Json } from "../lib/json.js" */
/** @import { ConfigPath } from "./path.js" */
/** @import { ConfigSection } from "./sections.js" */

/** Matches the placeholder for a stream processor's location at the start of a source topic. */
const LOCATION_PLACEHOLDER = /^(umh\.v1\.)?\{\{ *\.location_path *\}\}/;

/** @param {AbortSignal} signal @param {URLSearchParams} query */
export async function createView(signal, query) {
  await Promise.all([callApi("GET", "schema").then(setRootSchema), draft.loadSource()]);
  const designer = new Designer(signal);
  // The query is removed from the URL, so that reloading the page does not add the same item again.
  history.replaceState(null, "", "#designer");
  designer.applyQuery(query);
  return designer.element;
}

/**
 * Replaces the children of `element`, and restores the focus to the same element or to one with the same id.
 * @param {HTMLElement} element @param {Json[]} children
 */
function setChildrenKeepingFocus(element, ...children) {
  const focused = element.contains(document.activeElement) ? document.activeElement : null;
  setChildren(element, ...children);
  const replacement = focused?.isConnected ? focused : document.getElementById(focused?.id ?? "");
  /** @type {HTMLElement | null} */ (replacement)?.focus();
}

/**
 * Defers `render` while a button is pressed or dragged, because replacing the button would cancel the gesture.
 * @param {() => void} render
 */
function renderAfterPointerUp(render) {
  if (document.querySelector(".designer button:active")) setTimeout(renderAfterPointerUp, 100, render);
  else render();
}

class Designer {
  /** The selected item. @type {ConfigPath} */
  itemPath = [];
  /** The selected node of a route. For any other item, it equals `itemPath`. @type {ConfigPath} */
  nodePath = [];
  /** @type {ConfigSection | undefined} */
  section;
  itemList = createElement("nav", { className: "item-list", ariaLabel: "Config items" });
  header = createElement("header");
  graphPane = createDiv("graph");
  palettePane = createDiv("");
  previewPane = createElement("section", { className: "preview", ariaLabel: "Preview" });
  inspectorPane = createElement("aside", { className: "inspector" });
  /** @type {(() => void) | undefined} */
  updateFindings;
  /** @type {(() => void) | undefined} */
  updateControls;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    this.signal = signal;
    this.preview = this.createPreview();
    this.toolbar = createToolbar((path) => this.selectOwnerOf(path));
    const canvas = createDiv("canvas", this.palettePane, this.graphPane);
    const workspace = createDiv("workspace", this.header, canvas, this.previewPane);
    this.element = createDiv("designer", this.toolbar.element, this.itemList, workspace, this.inspectorPane);

    /** @param {Event} event */
    const handleEdit = (event) => {
      const rebuildsForm = /** @type {CustomEvent<boolean>} */ (event).detail;
      if (rebuildsForm) this.selectItem(this.itemPath, this.nodePath);
      else this.renderPanes();
    };
    const handleStateChange = () => {
      renderAfterPointerUp(() => this.renderPanes());
      this.preview.runPreview();
    };
    draft.addEventListener("edit", handleEdit, { signal });
    draft.addEventListener("statechange", handleStateChange, { signal });
    statusStore.addEventListener("release", () => runAction(() => draft.loadSource()), { signal });
    statusStore.addStatusListener(signal, () => this.updateControls?.());
    addEventListener("keydown", handleShortcut, { signal });
  }

  /** The selected item, if it is a route. */
  get route() {
    return this.section?.isRoutes ? draft.getValue(this.itemPath) : undefined;
  }

  /** The selected route, or the id and inputs of the route that the selected stream processor compiles to. */
  get previewRoute() {
    if (this.section?.key !== "streamprocessors") return this.route;
    const { name, sources, location, connection } = draft.getValue(this.itemPath);
    const levels = Object.entries(location ?? {}).sort();
    const locationPath = ["umh.v1", ...levels.map(([, level]) => level).filter(Boolean)].join(".");
    const topics = Object.values(sources ?? {}).map((topic) =>
      String(topic).replace(LOCATION_PLACEHOLDER, locationPath),
    );
    return { id: name, source: connection, subscribe: topics.map((topic) => topic.replaceAll(".", "/")) };
  }

  /** @returns {RoutePreview} */
  createPreview() {
    const onChange = () => renderAfterPointerUp(() => this.renderCanvas());
    return new RoutePreview(() => this.previewRoute, onChange, this.signal);
  }

  /** Adds or selects the item that a link from another view names. @param {URLSearchParams} query */
  applyQuery(query) {
    const sections = listSections();
    const [routes, streams] = sections;
    const sectionToExtend = sections.find(({ key }) => key === query.get("add"));
    if (query.has("subscribe") || sectionToExtend) {
      this.createItem(sectionToExtend ?? routes, query.get("subscribe") ?? "");
      return;
    }
    const section =
      sections.find(({ key }) => key === query.get("section")) ?? (query.has("stream") ? streams : routes);
    const name = query.get("route") ?? query.get("stream") ?? query.get("name");
    const item = listItems(section).find(({ value }) => getName(value) === name);
    this.selectItem(item?.path ?? []);
  }

  /** @param {ConfigSection} section */
  createItem(section, topicFilter = "") {
    this.selectItem(addItem(section, section.isRoutes ? { subscribe: [topicFilter] } : {}));
    this.inspectorPane.querySelector("input")?.select();
  }

  /** Selects the item and node that contain the value at `path`. @param {ConfigPath} path */
  selectOwnerOf(path) {
    const section = listSections().find(
      (section) => isPathPrefix(section.path, path) && path.length > section.path.length,
    );
    if (!section) return;
    const itemPath = path.slice(0, section.path.length + 1);
    this.selectItem(itemPath, getNodePath(itemPath, path));
  }

  /**
   * Selects an item and one of its nodes. A missing item falls back to the first item, and a missing node to the
   * source.
   * @param {ConfigPath} requestedPath @param {ConfigPath} nodePath
   */
  selectItem(requestedPath, nodePath = requestedPath) {
    const sections = listSections();
    const firstItemPath = sections.flatMap((section) => listItems(section))[0]?.path ?? [];
    const itemPath = requestedPath.length > 0 && draft.getValue(requestedPath) ? requestedPath : firstItemPath;
    if (!isJsonEqual(itemPath, this.itemPath)) this.preview = this.createPreview();
    this.itemPath = itemPath;
    this.section = sections.find((section) => isPathPrefix(section.path, itemPath));
    const nodeExists = nodePath.at(-1) === "target" || draft.getValue(nodePath) !== undefined;
    this.nodePath = this.route && isPathPrefix(itemPath, nodePath) && nodeExists ? nodePath : itemPath;
    this.element.dataset.layout = this.getLayout();

    const onSelect = (/** @type {ConfigPath} */ path) => this.selectItem(this.route ? itemPath : path, path);
    const inspectorHadFocus = this.inspectorPane.contains(document.activeElement);
    this.renderInspector(onSelect);
    const palette = this.route && createStagePalette(() => this.getInsertionPath(), onSelect);
    setChildrenKeepingFocus(this.palettePane, palette);
    this.renderPanes();
    const lostFocus = inspectorHadFocus || document.activeElement?.matches("body, .canvas *, dialog:not([open]) *");
    if (lostFocus) this.graphPane.querySelector("[aria-current]")?.closest("button")?.focus();
  }

  /** Returns the value of `data-layout`, from which the style sheet decides which panes are visible. */
  getLayout() {
    if (this.route) return "route";
    if (this.previewRoute) return "processor";
    return this.section ? "item" : "empty";
  }

  /** Returns the path for a stage from the palette: after the selected stage, or else at the end of the pipeline. */
  getInsertionPath() {
    const index = this.nodePath.at(-1);
    const isStageSelected = this.nodePath.length > this.itemPath.length && typeof index === "number";
    if (isStageSelected) return this.nodePath.with(-1, index + 1);
    return [...this.itemPath, "pipeline", this.route.pipeline?.length ?? 0];
  }

  /** @param {(path: ConfigPath) => void} onSelect */
  renderInspector(onSelect) {
    const inspector = this.section && createInspector(this.section, this.itemPath, this.nodePath, onSelect);
    this.updateFindings = inspector?.updateFindings;
    if (inspector) {
      setChildren(this.inspectorPane, ...inspector.children);
    } else {
      const addButton = createButton("New route", () => this.createItem(listSections()[0]), "primary");
      setChildren(
        this.inspectorPane,
        createEmptyState("Nothing here yet", "Make a route, or import a config.", addButton),
      );
    }
  }

  /** Renders everything except the inspector's form, which keeps its focus and caret while the user types. */
  renderPanes() {
    const itemGroups = createItemList(this.itemPath, this.selectItem.bind(this), this.createItem.bind(this));
    setChildrenKeepingFocus(this.itemList, ...itemGroups);
    setSuggestions("Target", listTargets());
    this.toolbar.updateState();
    this.updateFindings?.();
    this.renderHeader();
    this.renderCanvas();
  }

  renderHeader() {
    const { section, itemPath } = this;
    if (!section) return;
    const name = listItems(section).find(({ path }) => isJsonEqual(path, itemPath))?.name ?? "";
    const deleteButton = createIconButton("remove", `Delete this ${section.itemLabel}`, () => {
      draft.setValue(itemPath, undefined);
      showToast(`${name} was removed from the draft. Undo restores it.`);
    });
    const controls = createControls(this.route ? { route: name } : { stream: name });
    const controlGroup = createDiv("actions", controls.badge, controls.buttons);
    this.updateControls = () => {
      const allStats = { instances: statusStore.latest?.routes, streams: statusStore.latest?.streams }[section.key];
      const stats = allStats?.find((/** @type {Json} */ stats) => getName(stats) === name);
      controlGroup.hidden = !stats;
      if (stats) controls.updateState(stats);
    };
    this.updateControls();
    setChildren(this.header, createHeading(1, name || "(no name)"), controlGroup, deleteButton);
  }

  renderCanvas() {
    const { itemPath, nodePath, preview } = this;
    if (this.route) {
      const graph = createRouteGraph(itemPath, nodePath, preview.results, (path) => this.selectItem(itemPath, path));
      setChildrenKeepingFocus(this.graphPane, graph);
      const nodeTitle = graph.querySelector("[aria-current] strong")?.textContent ?? "";
      setChildrenKeepingFocus(this.previewPane, ...preview.renderResults(getStagePath(itemPath, nodePath), nodeTitle));
    } else if (this.previewRoute) {
      setChildrenKeepingFocus(this.previewPane, ...preview.renderResults("out", "its output"));
    }
  }
}
