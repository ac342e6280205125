// Comforts only: every page and every form also works with scripts off.
"use strict";

const boxes = () => [...document.querySelectorAll('input[name="effect"]')];
const localTime = new Intl.DateTimeFormat(undefined, {
  year: "numeric", month: "short", day: "numeric",
  hour: "2-digit", minute: "2-digit", second: "2-digit", timeZoneName: "short",
});

function showSelection() {
  const picked = boxes().filter((box) => box.checked).length;
  const all = document.getElementById("all");
  const count = document.getElementById("picked-count");
  if (count) count.textContent = `${picked} selected`;
  if (all) {
    all.checked = picked > 0 && picked === boxes().length;
    all.indeterminate = picked > 0 && !all.checked;
  }
}

function showTrouble(title, text, canOpen) {
  const region = document.getElementById("trouble");
  if (region.dataset.text === title + text) return; // Or a screen reader would say it again.
  region.dataset.text = title + text;
  if (!title) return region.replaceChildren();
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const banner = make("div", { className: "banner bad" });
  banner.append(make("strong", { textContent: title }), " ", make("span", { textContent: text }));
  if (canOpen) {
    banner.append(" ", make("a", { href: location.href, target: "_blank", textContent: "Open it in a new tab" }));
  }
  region.replaceChildren(banner);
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
  } else if (row && (key === "ArrowDown" || key === "ArrowUp")) {
    const other = key === "ArrowDown" ? row.nextElementSibling : row.previousElementSibling;
    next = other?.querySelector(target.tagName) ?? other?.querySelector("a");
  }
  if (next) {
    event.preventDefault();
    next.focus();
  }
});

document.addEventListener("htmx:beforeRequest", (event) => {
  if (document.hidden && "refresh" in event.detail.elt.dataset) event.preventDefault();
});
document.addEventListener("htmx:afterSettle", refresh);

// A page that has stopped refreshing must not pass for a current one.
document.addEventListener("htmx:beforeOnLoad", ({ detail: { xhr } }) => {
  if (xhr.status < 400) return showTrouble("", "");
  const page = new DOMParser().parseFromString(xhr.responseText, "text/html");
  const cause = page.querySelector("[data-problem]")?.textContent ?? `HTTP ${xhr.status}.`;
  showTrouble("This page is not up to date.", cause, true);
});
for (const name of ["htmx:sendError", "htmx:timeout"]) {
  document.addEventListener(name, () => {
    showTrouble("This page is not up to date.", "The inbox does not answer. It keeps trying.");
  });
}
