// The address holds the filters, the view and what is open. All that is shown follows from it.
const MENUS = ["q", "under", "rule", "setting", "order", "view"];
const FILTERS = [...MENUS, "status"];
const PLACE = ["op", "check", "on", "cause", "gap"];
let entries = [];
let drawnFor = null;
let current = null;

function addressOf(state) {
  return "#" + new URLSearchParams(Object.entries(state).filter(([, value]) => value));
}

function stateNow() {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries([...FILTERS, ...PLACE].map((key) => [key, given.get(key) ?? ""]));
}

const only = (keys, state) => Object.fromEntries(keys.map((key) => [key, state[key] ?? ""]));
const isAt = (entry, state) => PLACE.every((key) => (entry.place[key] ?? "") === state[key]);

function drawFilters(state, matched) {
  for (const id of MENUS) byId(id).value = state[id];
  for (const button of byId("statuses").children) {
    button.ariaPressed = state.status.split(",").includes(button.value);
    button.firstChild.textContent = matched.filter((it) => it.tones.includes(button.value)).length.toLocaleString("en");
  }
}

function drawView(state) {
  const matched = matching(state);
  const chosen = state.status.split(",").filter(Boolean);
  const shown = new Set(matched.filter((it) => !chosen.length || it.tones.some((tone) => chosen.includes(tone))));
  const draw = Object.hasOwn(VIEWS, state.view) ? VIEWS[state.view] : drawTable;
  drawFilters(state, matched);
  entries = draw(shown, state);
  document.querySelector("table").hidden = byId("legend").hidden = byId("order").disabled = draw !== drawTable;
  byId("list").hidden = draw === drawTable;
  byId("empty").hidden = entries.length > 0;
  byId("shown").value = `${shown.size.toLocaleString("en")} of ${counted(results.length, "result")}`;
  byId("matrix").scrollTop = 0;
}

// The open entry is the view's only tab stop; the arrow keys reach the others.
function open(entry, isNamed) {
  if (current) Object.assign(current, { ariaCurrent: null, tabIndex: -1 });
  current = (entry ?? entries[0])?.button();
  if (current) Object.assign(current, { ariaCurrent: entry ? "true" : null, tabIndex: 0 });
  const nothing = isNamed && element("p", "muted", "This address names nothing that is in this view of the report.");
  byId("detail").replaceChildren(...(entry ? entry.describe() : [nothing]).filter(Boolean));
  byId("pane").scrollTop = 0;
  document.body.classList.toggle("opened", isNamed);
  if (entry && isNamed) current.scrollIntoView({ block: "nearest" });
}

function draw() {
  const state = stateNow();
  const filters = addressOf(only(FILTERS, state));
  if (filters !== drawnFor) drawView(state);
  drawnFor = filters;
  const isNamed = PLACE.some((key) => state[key]);
  open(isNamed ? entries.find((entry) => isAt(entry, state)) : entries[0], isNamed);
}

// Back undoes a click. Typing and the arrow keys would fill the history, so they replace its end.
function go(state, { replaces = false } = {}) {
  const address = addressOf(state);
  if (address !== (location.hash || "#")) history[replaces ? "replaceState" : "pushState"](null, "", address);
  draw();
}

function filter(change, options) {
  go({ ...only(FILTERS, stateNow()), ...change }, options);
}

function choose(button, options) {
  const entry = button && entryOfButton.get(button);
  if (!entry) return;
  go({ ...only(FILTERS, stateNow()), ...entry.place }, options);
  button.focus();
}

function buildFilters() {
  for (const tone of tones.filter((it) => results.some((result) => result.tones.includes(it)))) {
    const button = element("button", tone, element("b"), tone === "warning" ? "with warnings" : tone);
    Object.assign(button, { type: "button", value: tone });
    button.addEventListener("click", () => {
      const chosen = new Set(stateNow().status.split(",").filter(Boolean));
      if (!chosen.delete(tone)) chosen.add(tone);
      filter({ status: [...chosen].join(",") });
    });
    byId("statuses").append(button);
    byId("marks").append(element("span", tone, element("b", "", MARKS[tone]), ` ${tone}`));
  }
  const rules = distinct(results.flatMap((result) => result.findings.map(({ rule }) => rule))).sort();
  for (const [id, values, least] of [["under", checks, 2], ["rule", rules, 1], ["setting", settings, 2]]) {
    byId(id).append(...values.map((value) => new Option(value, value)));
    byId(id).hidden = values.length < least;
  }
}

const title = (name) => element("th", name === systems[0] ? "systems" : "", element("span", "", name));
document.querySelector("thead tr").append(element("th", "", prefix ? `op, in ${prefix.slice(0, -1)}` : "op"), ...checks.map(title));
document.body.classList.toggle("wide", checks.length > 4);
document.body.style.setProperty("--columns", checks.length);
buildFilters();
byId("plain").remove();
byId("filters").hidden = document.querySelector("main").hidden = false;
draw();

byId("q").addEventListener("input", () => filter({ q: byId("q").value }, { replaces: Boolean(stateNow().q) }));
for (const menu of document.querySelectorAll("select")) menu.addEventListener("change", () => filter({ [menu.id]: menu.value }));
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", () => go({ view: stateNow().view }));
byId("close").addEventListener("click", () => filter({}));
byId("matrix").addEventListener("click", (event) => choose(event.target.closest("button")));
byId("matrix").addEventListener("keydown", (event) => {
  const next = entryOfButton.has(event.target) && neighbour(event.target, event.key);
  if (!next) return;
  event.preventDefault();
  choose(next, { replaces: true });
});
byId("matrix").addEventListener("scroll", ({ target }) => {
  if (target.scrollHeight - target.scrollTop < 3 * target.clientHeight) drawMore();
});
addEventListener("hashchange", draw);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === byId("q")) return;
  event.preventDefault();
  byId("q").focus();
});
