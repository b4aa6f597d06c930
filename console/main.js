// The entry point. It handles sign-in, and shows the view that the URL fragment names.

import { callApi, setToken, setUnauthorizedHandler } from "./lib/api.js";
import {
  createButton,
  createElement,
  createEmptyState,
  createHeading,
  createIconButton,
  createParagraph,
} from "./lib/dom.js";
import { statusStore } from "./lib/status.js";

/** Each module exports `createView(signal, query)`. A view stops its polling and listeners when `signal` aborts. */
const VIEW_MODULES = {
  overview: () => import("./overview/view.js"),
  browser: () => import("./browser/view.js"),
  designer: () => import("./designer/view.js"),
  models: () => import("./models/view.js"),
};

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
let viewController = new AbortController();

async function showCurrentView() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (token) {
    setToken(token);
    history.replaceState(null, "", "#overview");
  }
  const [requestedName, query] = location.hash.slice(1).split("?");
  const name = Object.hasOwn(VIEW_MODULES, requestedName) ? requestedName : "overview";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#${name}` ? "page" : null;
  }
  viewController.abort();
  viewController = new AbortController();
  const { signal } = viewController;
  statusStore.pollUntilAborted(signal);
  let view;
  try {
    const { createView } = await VIEW_MODULES[/** @type {keyof typeof VIEW_MODULES} */ (name)]();
    view = await createView(signal, new URLSearchParams(query));
  } catch (error) {
    const retryButton = createButton("Try again", showCurrentView);
    view = createEmptyState("This view cannot be shown", String(Object(error).message), retryButton);
  }
  if (!signal.aborted) main.replaceChildren(view);
}

function showSignInForm() {
  if (main.querySelector(".sign-in")) return;
  viewController.abort();
  const input = createElement("input", { type: "password", required: true, autocomplete: "current-password" });
  const errorText = createElement("p", { className: "error-text", role: "alert" });
  const form = createElement(
    "form",
    { className: "sign-in card" },
    createHeading(1, "Sign in"),
    createParagraph("", "Open the link that the processor printed at startup, or enter the token from its config."),
    createElement("label", {}, "Token", input),
    errorText,
    createElement("button", { className: "primary" }, "Open the console"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    setToken(input.value.trim());
    callApi("GET", "status").then(showCurrentView, (error) => {
      errorText.textContent = error.status === 401 ? "That is not this console's token." : error.message;
    });
  };
  main.replaceChildren(form);
  input.focus();
}

function createConnectionBadge() {
  const badge = createElement("span", { className: "pill", hidden: true });
  statusStore.addEventListener("change", () => {
    const { thing, broker, outage } = statusStore.latest?.processor ?? {};
    const error = statusStore.lastError ? "Not responding" : outage && "Broker unreachable";
    badge.className = `pill ${error ? "error" : "success"}`;
    badge.hidden = false;
    badge.textContent = error || thing;
    badge.title = outage ?? (broker ? `Connected to ${broker}` : "No local broker");
    document.title = `${error || thing} · Telemetry Processor`;
    document.body.classList.toggle("stale", Boolean(statusStore.lastError));
  });
  return badge;
}

function createThemeButton() {
  const { style } = document.documentElement;
  style.colorScheme = localStorage.getItem("theme") ?? "";
  return createIconButton("theme", "Switch between light and dark", () => {
    const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const nextTheme = (style.colorScheme || systemTheme) === "dark" ? "light" : "dark";
    style.colorScheme = nextTheme === systemTheme ? "" : nextTheme;
    localStorage.setItem("theme", style.colorScheme);
  });
}

document.querySelector("header")?.append(createConnectionBadge(), createThemeButton());
setUnauthorizedHandler(showSignInForm);
addEventListener("hashchange", showCurrentView);
showCurrentView();
