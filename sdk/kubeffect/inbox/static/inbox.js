// Comforts only: every page and every form also works with scripts off.
"use strict";

const byId = (id) => document.getElementById(id);
const boxes = () => [...document.querySelectorAll('input[name="effect"]')];
const localTime = new Intl.DateTimeFormat(undefined, {
  year: "numeric", month: "short", day: "numeric",
  hour: "2-digit", minute: "2-digit", second: "2-digit", timeZoneName: "short",
});

function showSelection() {
  const picked = boxes().filter((box) => box.checked).length;
  const all = byId("all");
  const count = byId("picked-count");
  if (count) count.textContent = `${picked} selected`;
  if (all) {
    all.checked = picked > 0 && picked === boxes().length;
    all.indeterminate = picked > 0 && !all.checked;
  }
}

function showTrouble(region, title, text, canOpen) {
  if (region.firstChild?.dataset?.says === title + text) return; // Or it would be read out again.
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const banner = make("div", { className: "banner bad" });
  banner.dataset.says = title + text;
  banner.append(make("strong", { textContent: title }), " ", make("span", { textContent: text }));
  if (canOpen) {
    banner.append(" ", make("a", { href: location.href, target: "_blank", textContent: "Open it in a new tab" }));
  }
  region.replaceChildren(banner);
  region.scrollIntoView({ block: "nearest" });
}

function refresh() {
  for (const time of document.querySelectorAll("time:not([title])")) {
    time.title = time.textContent;
    time.textContent = localTime.format(new Date(time.dateTime));
  }
  showSelection();
}

document.addEventListener("change", ({ target }) => {
  if (target.id === "all") boxes().forEach((box) => (box.checked = target.checked));
  if (target.dataset.maxBytes) {
    const isTooLarge = target.files[0]?.size > Number(target.dataset.maxBytes);
    target.setCustomValidity(isTooLarge ? "This file is over the limit. Split it." : "");
    target.reportValidity();
  }
  showSelection();
});

// Half a namespace's name is not worth a request.
document.addEventListener("input", (event) => {
  if ("onEnter" in event.target.dataset) event.stopPropagation();
}, true);

// A decision takes a moment, and a second click would be refused as stale.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post" || event.defaultPrevented || event.submitter?.value === "download") return;
  if (form.ariaBusy) event.preventDefault();
  form.ariaBusy = "true";
});
window.addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
  refresh();
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const row = target.closest("tbody tr");
  let next = null;
  if (key === "/" && !target.matches("input:not([type=checkbox]), textarea, select")) {
    next = document.querySelector('input[type="search"]');
  } else if (row && key === "Enter" && target.type === "checkbox") {
    next = boxes().some((box) => box.checked) ? byId("outcome") : target;
  } else if (row && (key === "ArrowDown" || key === "ArrowUp")) {
    const other = key === "ArrowDown" ? row.nextElementSibling : row.previousElementSibling;
    next = other?.querySelector(target.tagName) ?? other?.querySelector("a");
  }
  if (next) {
    event.preventDefault();
    next.focus();
  }
});

const isRefresh = (element) => "refresh" in element.dataset;
let focused = null;
let wasOpen = false;

document.addEventListener("htmx:beforeRequest", (event) => {
  if (document.hidden && isRefresh(event.detail.elt)) event.preventDefault();
});

// A page that has stopped refreshing must not pass for a current one.
function fail(source, cause, canOpen) {
  if (isRefresh(source)) showTrouble(byId("trouble"), "This page is not up to date.", cause, canOpen);
  else showTrouble(byId("notice"), "That did not work.", cause, canOpen);
}

document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  const { xhr, requestConfig: { elt: source } } = detail;
  const wanted = source.getAttribute("hx-select").slice(1);
  // A proxy's own sign-in page also comes with a 200, and would leave this one blank.
  if (xhr.status === 204 || (xhr.status === 200 && xhr.responseText.includes(` id="${wanted}"`))) {
    byId("trouble").replaceChildren();
    if (!isRefresh(source)) byId("notice").replaceChildren();
    focused = document.activeElement;
    // Someone who had begun to decide may know better than whoever has just settled it.
    wasOpen = byId("correction")?.open ?? Boolean(byId("reason")?.value);
    return;
  }
  detail.shouldSwap = detail.isError = false;
  const page = new DOMParser().parseFromString(xhr.responseText, "text/html");
  const cause = page.querySelector("[data-problem]")?.textContent;
  const title = page.querySelector("h1")?.textContent;
  fail(source, cause ? `${title}. ${cause}` : `The answer was another page (HTTP ${xhr.status}).`, true);
});
for (const name of ["htmx:sendError", "htmx:timeout"]) {
  document.addEventListener(name, ({ target }) => {
    fail(target, `The inbox does not answer. ${isRefresh(target) ? "This page keeps trying." : "Try again."}`);
  });
}

document.addEventListener("htmx:afterSettle", () => {
  if (wasOpen && byId("correction")) byId("correction").open = true;
  // A kept field loses the focus when it is moved, in some browsers and in closed details.
  if (focused?.isConnected && document.activeElement === document.body) focused.focus({ preventScroll: true });
  refresh();
});
document.addEventListener("htmx:afterRequest", ({ detail }) => {
  if (detail.requestConfig.verb === "post") byId("notice").scrollIntoView({ block: "nearest" });
});
