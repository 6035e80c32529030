// The three views: the table of ops, the causes, and what was not checked.
// Each draws itself, and gives its entries in order: {place, describe, button()}.
const MARKS = { failed: "✗", crashed: "C", error: "E", xpassed: "X", warning: "!", xfailed: "x", skipped: "–", passed: "✓" };
const ROWS_AT_ONCE = 200; // thousands of rows would take seconds to lay out
const body = document.querySelector("tbody");
const entryOfButton = new WeakMap();
const placeOf = (result) => ({ op: result.op, check: result.check, on: result.setting });
let drawMore = () => false;

function buttonFor(entry, className, ...children) {
  const button = element("button", className, ...children);
  button.tabIndex = -1;
  entryOfButton.set(button, entry);
  return button;
}

function cellFor(result, entry) {
  const tone = tones[result.rank];
  const count = result.findings.length > 1 ? ` ×${result.findings.length}` : "";
  const partly = result.status === "passed" && (result.reason || result.row.missed.length) ? "*" : "";
  const button = buttonFor(entry, `badge ${tone}${entry ? "" : " unmatched"}`, tone + count + partly);
  button.dataset.mark = MARKS[tone] + partly;
  button.title = [`${result.check}: ${tone}`, result.reason.split("\n")[0]].filter(Boolean).join("\n");
  button.disabled = !entry;
  return button;
}

function drawTable(shown, state) {
  const kept = rows.map((row) => ({ row, members: row.members.filter((result) => shown.has(result)) }))
    .filter(({ members }) => members.length);
  for (const it of kept) {
    it.members.sort((a, b) => a.rank - b.rank);
    it.failures = it.members.filter(fails).length;
  }
  if (state.order !== "name") kept.sort((a, b) => b.failures - a.failures || a.members[0].rank - b.members[0].rank);
  const buttons = new Map();
  const entries = new Map(kept.flatMap(({ members }) => members).map((result) => [result, {
    place: placeOf(result),
    describe: () => describeResult(result),
    button() {
      while (!buttons.has(result) && drawMore());
      return buttons.get(result);
    },
  }]));

  function drawRow({ row }) {
    const name = element("th", "", ...breakable(row.op.slice(prefix.length)), settings.length > 1 && element("div", "muted", row.setting));
    name.scope = "row";
    for (const result of row.members) buttons.set(result, cellFor(result, entries.get(result)));
    const cells = checks.map((check) => element("td", "", buttons.get(row.members.find((it) => it.check === check)) ?? "·"));
    return element("tr", "", name, ...cells);
  }

  body.replaceChildren();
  drawMore = () => {
    const next = kept.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE);
    body.append(...next.map(drawRow));
    return next.length > 0;
  };
  drawMore();
  const failing = [...shown].filter(fails);
  const totals = checks.map((check) => failing.filter((result) => result.check === check).length);
  document.querySelector("tfoot tr").replaceChildren(
    element("th", "", "failing"), ...totals.map((total) => element("td", total ? "failed" : "", total.toLocaleString("en"))));
  return [...entries.values()];
}

// `parts` gives an item's class, its count, its heading and the lines under that.
function drawList(items, key, describe, parts) {
  drawMore = () => false;
  const entries = items.map((item) => {
    const entry = { place: { [key]: item.id }, describe: () => describe(item), button: () => button };
    const [className, count, ...lines] = parts(item);
    const button = buttonFor(entry, className, element("b", "", count), ...lines);
    return entry;
  });
  byId("list").replaceChildren(...entries.map((entry) => element("li", "", entry.button())));
  return entries;
}

function heading(label, members) {
  const where = new Set(members.map(({ result }) => result.check));
  return element("span", "", element("span", "badge", label), element("span", "muted", checks.filter((it) => where.has(it)).join(", ")));
}

function drawCauses(shown, state) {
  return drawList(causesAmong(shown, state.rule), "cause", describeCause, ({ members, ops }) => {
    const { finding } = members[0];
    const place = element("code", "muted", ...breakable(finding.location || finding.operator));
    return [finding.level, counted(ops.length, "op"), heading(finding.rule, members), element("span", "", ...prose(finding.message)), place];
  });
}

function drawGaps(shown) {
  return drawList(gapsAmong(shown), "gap", describeGap, ({ kind, row, reason, members, ops }) => {
    if (row) return ["skipped", counted(row.missed.length, "place"), heading(kind, []), element("code", "", ...breakable(row.op))];
    return ["skipped", counted(ops.length, "op"), heading(kind, members), element("span", "", ...prose(reason.split("\n")[0]))];
  });
}

const VIEWS = { "": drawTable, cause: drawCauses, unchecked: drawGaps };

// The button that an arrow key leads to, in the table or in a list.
function neighbour(button, key) {
  const column = button.parentNode.cellIndex;
  const across = (node) => (column === undefined ? node : node?.cells[column]);
  const line = (cell) => (column === undefined ? cell : cell.parentNode);
  const step = {
    ArrowLeft: (cell) => column !== undefined && cell.previousElementSibling,
    ArrowRight: (cell) => column !== undefined && cell.nextElementSibling,
    ArrowUp: (cell) => across(line(cell).previousElementSibling),
    ArrowDown: (cell) => across(line(cell).nextElementSibling ?? (drawMore() ? line(cell).nextElementSibling : null)),
  }[key];
  let cell = step?.(button.parentNode);
  while (cell && !cell.querySelector("button:enabled")) cell = step(cell);
  return cell && cell.querySelector("button:enabled");
}
