// Chooses the view from the address, keeps it fresh, and asks for a token when one is needed.

import { Refusal, token } from "./api.js";
import { clock, encoded, h, words } from "./dom.js";
import { VERDICTS } from "./episodes.js";
import { detail } from "./lease.js";
import { overview } from "./overview.js";
import { narrow, run, save } from "./run.js";

const REFRESH_MS = 2000;
const VIEWS = { overview, run, detail };
const byId = (id) => document.getElementById(id);
const fields = [...byId("filters").elements];
let timer;
let latest = 0;
let scrollOnce;

const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const viewOf = (query) => (query.lease ? "detail" : "run" in query ? "run" : "overview");

function show(view) {
  for (const id of ["login", ...Object.keys(VIEWS)]) byId(id).hidden = id !== view;
  byId("forget").hidden = !token.get() || view === "login";
}

function report(problem) {
  byId("trouble").hidden = !problem;
  byId("trouble").textContent = problem;
  byId("pulse").className = problem ? "down" : "up";
  byId("pulse").textContent = problem ? "not updating" : "live";
  if (!problem) byId("pulse").title = `Updated at ${clock(Date.now() / 1000)}`;
}

function askForToken(error) {
  byId("refusal").textContent = token.get() ? "The pool refused that token." : error.status === 403 ? error.message : "";
  token.forget();
  report("");
  byId("pulse").textContent = "";
  show("login");
  byId("token").focus();
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const query = address();
  const began = performance.now();
  try {
    const draw = await VIEWS[viewOf(query)](query);
    if (turn !== latest) return;
    draw();
    show(viewOf(query));
    scrollOnce?.();
    scrollOnce = null;
    report("");
  } catch (error) {
    if (turn !== latest) return;
    if ([401, 403].includes(error.status)) return askForToken(error);
    if (error.status === 404 || error.status === 400) show(null);
    report(error instanceof Refusal ? error.message : `The pool does not answer (${error.message}).`);
  }
  // An open tab takes at most a tenth of the records' time, however large the run.
  const pause = Math.max(REFRESH_MS, Math.min(10 * (performance.now() - began), 60000));
  if (!document.hidden) timer = setTimeout(refresh, pause);
}

function followAddress() {
  const query = new URLSearchParams(location.hash.slice(1));
  for (const field of fields) field.value = query.get(field.name) ?? field.options?.[0].value ?? "";
  getSelection().removeAllRanges();
  const view = viewOf(address());
  if (query.has("list")) scrollOnce = () => byId("run-list").scrollIntoView();
  else if (view === "detail" || (view === "run" && byId(view).hidden)) scrollOnce = () => scrollTo(0, 0);
  refresh();
}

function followFields() {
  const given = fields.map((field) => [field.name, field.value.trim()]).filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(given)}`);
  refresh();
}

byId("filters").elements.outcome.append(...Object.keys(VERDICTS).map((value) => h("option", { value }, words(value))));
for (const field of fields) field.addEventListener("input", followFields);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("narrow").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = encoded({ ...narrow(address(), event.target), list: undefined });
  event.target.reset();
});
for (const button of document.querySelectorAll("[data-details]")) {
  button.addEventListener("click", async () => {
    button.disabled = true;
    byId("exporting").textContent = "Exporting…";
    const failure = await save(address(), button.dataset.details).catch((error) => error);
    byId("exporting").textContent = failure ? `The export failed: ${failure.message}` : "";
    button.disabled = false;
  });
}
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(byId("token").value.trim());
  byId("token").value = "";
  refresh();
});
byId("forget").addEventListener("click", () => {
  token.forget();
  location.reload();
});
addEventListener("hashchange", followAddress);
document.addEventListener("visibilitychange", () => !document.hidden && byId("login").hidden && refresh());
followAddress();
