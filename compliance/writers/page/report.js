"use strict";

const byId = (id) => document.getElementById(id);
const { statuses, checks, systems, results, causes } = JSON.parse(byId("data").textContent);
// "warning" is no status, but people look for it among them: just after what fails the gate.
const tones = statuses.flatMap((status) => (status === "xfailed" ? ["warning", status] : [status]));
const distinct = (values) => [...new Set(values)];
const settings = distinct(results.map((result) => result.setting));
const chosenTones = new Set();
const heading = document.querySelector("thead tr");
const body = document.querySelector("tbody");
const resultOfButton = new Map();
let selected = null;

// Strings become text nodes, so nothing in a report is ever parsed as markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

// Messages mark code with backticks.
function prose(text) {
  return text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? element("code", "span", part) : part));
}

function prepare(result) {
  const warns = result.findings.some((finding) => finding.level === "warning");
  const words = result.findings.flatMap((finding) => [
    finding.rule, finding.message, finding.operator, finding.location, finding.source.join(""),
    ...finding.remarks.map(([, text]) => text),
  ]);
  result.tones = warns ? [result.status, "warning"] : [result.status];
  result.rank = Math.min(...result.tones.map((tone) => tones.indexOf(tone)));
  result.text = [result.op, result.check, result.setting, ...result.tones, result.reason, ...words]
    .join("\n").toLowerCase();
  result.link = "#" + new URLSearchParams({ op: result.op, check: result.check, on: result.setting });
  const tone = tones[result.rank];
  const count = result.findings.length > 1 ? ` ×${result.findings.length}` : "";
  const noted = result.status === "passed" && result.reason ? "*" : "";
  result.button = element("button", `badge ${tone}`, tone + count + noted);
  result.button.tabIndex = -1;
  result.button.title = result.reason.split("\n")[0];
  resultOfButton.set(result.button, result);
}

// One row for each op, device and dtype, in order of name.
function buildRows() {
  const rows = new Map();
  for (const result of results) {
    const key = `${result.op}\n${result.setting}`;
    if (!rows.has(key)) rows.set(key, []);
    rows.get(key).push(result);
  }
  return [...rows.keys()].sort(new Intl.Collator("en", { numeric: true }).compare).map((key) => {
    const members = rows.get(key);
    const setting = settings.length > 1 && element("div", "muted", members[0].setting);
    const name = element("th", "", members[0].op, setting);
    name.scope = "row";
    const cells = checks.map((check) => {
      const buttons = members.filter((result) => result.check === check).map((result) => result.button);
      return element("td", "", ...(buttons.length ? buttons : ["·"]));
    });
    const rank = Math.min(...members.map((result) => result.rank));
    return { members, rank, node: element("tr", "", name, ...cells) };
  });
}

function buildFilters() {
  for (const tone of tones) {
    const count = results.filter((result) => result.tones.includes(tone)).length;
    if (!count) continue;
    const label = tone === "warning" ? "with warnings" : tone;
    const button = element("button", tone, element("b", "", count.toLocaleString("en")), label);
    button.type = "button";
    button.value = tone;
    button.addEventListener("click", () => {
      if (!chosenTones.delete(tone)) chosenTones.add(tone);
      filter();
    });
    byId("statuses").append(button);
  }
  const rules = distinct(results.flatMap((result) => result.findings.map(({ rule }) => rule))).sort();
  for (const [id, values, least] of [["check", checks, 2], ["rule", rules, 1], ["setting", settings, 2]]) {
    byId(id).append(...values.map((value) => new Option(value, value)));
    byId(id).hidden = values.length < least;
  }
}

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const [check, rule, setting] = ["check", "rule", "setting"].map((id) => byId(id).value);
  const matches = (result) =>
    (!chosenTones.size || result.tones.some((tone) => chosenTones.has(tone))) &&
    (!check || result.check === check) &&
    (!setting || result.setting === setting) &&
    (!rule || result.findings.some((finding) => finding.rule === rule)) &&
    words.every((word) => result.text.includes(word));
  const shown = new Set(results.filter(matches));
  for (const result of results) result.button.classList.toggle("unmatched", !shown.has(result));
  const kept = rows.filter((row) => row.members.some((result) => shown.has(result)));
  if (byId("order").value !== "name") kept.sort((a, b) => a.rank - b.rank);
  body.replaceChildren(...kept.map((row) => row.node));
  for (const button of byId("statuses").children) button.ariaPressed = chosenTones.has(button.value);
  const byCause = byId("view").value === "cause";
  const listed = byCause ? showCauses(shown, rule) : shown.size;
  byId("causes").hidden = !byCause;
  document.querySelector("table").hidden = byId("order").disabled = byCause;
  byId("empty").hidden = listed > 0;
  byId("shown").value = `${shown.size.toLocaleString("en")} of ${results.length.toLocaleString("en")} results`;
  byId("matrix").scrollTop = 0;
  if (byCause) {
    select(null);
    byId("causes").querySelector("button")?.click();
  } else if (!shown.has(selected)) {
    const first = kept[0]?.members.filter((result) => shown.has(result));
    select(first?.sort((a, b) => a.rank - b.rank)[0]);
  }
}

const opsOf = (members) => distinct(members.map(({ result }) => result.op));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// One entry for each rule and source line. It returns how many there are.
function showCauses(shown, rule) {
  const groups = causes
    .map((places) => places
      .map(([at, index]) => ({ result: results[at], finding: results[at].findings[index] }))
      .filter(({ result, finding }) => shown.has(result) && (!rule || finding.rule === rule)))
    .filter((members) => members.length);
  const isError = (members) => members[0].finding.level === "error";
  groups.sort((a, b) => isError(b) - isError(a) || opsOf(b).length - opsOf(a).length);
  byId("causes").replaceChildren(...groups.map((members) => {
    const { finding } = members[0];
    const where = checks.filter((check) => members.some(({ result }) => result.check === check));
    const button = element(
      "button", finding.level,
      element("b", "", counted(opsOf(members).length, "op")),
      element("span", "", element("span", "badge", finding.rule), element("span", "muted", where.join(", "))),
      element("span", "", ...prose(finding.message)),
      element("code", "muted", finding.location || finding.operator),
    );
    button.addEventListener("click", () => describeCause(button, members));
    return element("li", "", button);
  }));
  return groups.length;
}

function describeCause(button, members) {
  for (const other of byId("causes").querySelectorAll("[aria-current]")) other.ariaCurrent = null;
  button.ariaCurrent = "true";
  const links = opsOf(members).map((op) => element(
    "li", "", element("code", "", op),
    ...members.filter(({ result }) => result.op === op).map(({ result }) =>
      Object.assign(element("a", "", result.check), { href: result.link })),
  ));
  byId("detail").replaceChildren(
    element("h2", "", counted(links.length, "op")), describeFinding(members[0].finding), element("ul", "", ...links),
  );
  byId("detail").scrollTop = 0;
}

function describeFinding(finding) {
  const [before, marked, after] = finding.source;
  const remarks = finding.remarks.flatMap(([label, text]) => [element("dt", "", label), element("dd", label, ...(label === "rerun" ? [text] : prose(text)))]);
  return element(
    "article", finding.level,
    element("p", "", element("span", "badge", `${finding.level}[${finding.rule}]`), element("code", "muted", finding.operator)),
    element("h3", "", ...prose(finding.message)),
    finding.location && element("p", "", element("code", "", finding.location)),
    (before || marked || after) && element(
      "pre", "box",
      finding.line && element("span", "number", finding.line), before, marked && element("mark", "", marked), after,
    ),
    element("dl", "", ...remarks),
    finding.explanation && element("details", "", element("summary", "", "Why it matters"), ...prose(finding.explanation)),
  );
}

function describe(result) {
  const facts = [result.check, result.setting, result.effort].join(" · ");
  return [
    element("h2", "", result.op),
    element("p", "", element("span", `badge ${result.status}`, result.status), element("span", "muted", facts)),
    result.reason && element("pre", "box", ...prose(result.reason)),
    !result.reason && !result.findings.length && element("p", "muted", "No findings."),
    ...result.findings.map(describeFinding),
  ].filter(Boolean);
}

// The selected cell is the table's only tab stop; the arrow keys reach the others.
function select(result) {
  if (selected) Object.assign(selected.button, { ariaCurrent: null, tabIndex: -1 });
  selected = result;
  if (result) Object.assign(result.button, { ariaCurrent: "true", tabIndex: 0 });
  byId("detail").replaceChildren(...(result ? describe(result) : []));
  byId("detail").scrollTop = 0;
}

function choose(button) {
  const result = resultOfButton.get(button);
  if (!result) return;
  select(result);
  button.focus();
  history.replaceState(null, "", result.link);
}

function neighbour(button, key) {
  const column = button.parentNode.cellIndex;
  const step = {
    ArrowLeft: (cell) => cell.previousElementSibling,
    ArrowRight: (cell) => cell.nextElementSibling,
    ArrowUp: (cell) => cell.parentNode.previousElementSibling?.cells[column],
    ArrowDown: (cell) => cell.parentNode.nextElementSibling?.cells[column],
  }[key];
  let cell = step?.(button.parentNode);
  while (cell && !cell.querySelector("button")) cell = step(cell);
  return cell?.querySelector("button");
}

function clear() {
  byId("filters").reset();
  chosenTones.clear();
  filter();
}

function followLink() {
  const result = results.find(({ link }) => link === location.hash);
  if (!result) return;
  clear();
  select(result);
  result.button.scrollIntoView({ block: "center" });
}

results.forEach(prepare);
const rows = buildRows();
heading.append(...["op", ...checks].map((name) => element("th", name === systems[0] ? "systems" : "", name)));
document.body.classList.toggle("wide", checks.length > 6);
byId("view").hidden = !causes.length;
buildFilters();
byId("plain").remove();
byId("filters").hidden = document.querySelector("main").hidden = false;
filter();
followLink();

byId("search").addEventListener("input", filter);
for (const menu of document.querySelectorAll("select")) menu.addEventListener("change", filter);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", clear);
body.addEventListener("click", (event) => choose(event.target));
body.addEventListener("keydown", (event) => {
  const next = neighbour(event.target, event.key);
  if (!next) return;
  event.preventDefault();
  choose(next);
});
addEventListener("hashchange", followLink);
// A link to the address that is open already changes no hash.
byId("detail").addEventListener("click", (event) => event.target.hash === location.hash && followLink());
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === byId("search")) return;
  event.preventDefault();
  byId("search").focus();
});
