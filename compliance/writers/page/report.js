"use strict";

const byId = (id) => document.getElementById(id);
const { statuses, checks, results } = JSON.parse(byId("data").textContent);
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
  byId("empty").hidden = shown.size > 0;
  byId("shown").value = `${shown.size.toLocaleString("en")} of ${results.length.toLocaleString("en")} results`;
  byId("matrix").scrollTop = 0;
  if (!shown.has(selected)) {
    const first = kept[0]?.members.filter((result) => shown.has(result));
    select(first?.sort((a, b) => a.rank - b.rank)[0]);
  }
}

function describeFinding(finding) {
  const [before, marked, after] = finding.source;
  const remarks = finding.remarks.flatMap(([label, text]) => [element("dt", "", label), element("dd", label, text)]);
  return element(
    "article", finding.level,
    element("p", "", element("span", "badge", `${finding.level}[${finding.rule}]`), element("code", "muted", finding.operator)),
    element("h3", "", finding.message),
    finding.location && element("p", "", element("code", "", finding.location)),
    (before || marked || after) && element(
      "pre", "box",
      finding.line && element("span", "number", finding.line), before, marked && element("mark", "", marked), after,
    ),
    element("dl", "", ...remarks),
    finding.explanation && element("details", "", element("summary", "", "Why it matters"), finding.explanation),
  );
}

function describe(result) {
  const facts = [result.check, result.setting, result.effort].join(" · ");
  return [
    element("h2", "", result.op),
    element("p", "", element("span", `badge ${result.status}`, result.status), element("span", "muted", facts)),
    result.reason && element("pre", "box", result.reason),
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
heading.append(...["op", ...checks].map((name) => element("th", "", name)));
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
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === byId("search")) return;
  event.preventDefault();
  byId("search").focus();
});
