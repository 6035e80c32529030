// What the pane beside the table shows of a result, a cause or a gap.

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

// A name may break after a dot, a slash or an underscore, and not inside a word.
const breakable = (name) => name.split(/(?<=[./])(?=[^./])|(?<=[^./_]_)(?=[^./_])/).flatMap((part) => [part, element("wbr")]);

function copyButton(command) {
  const button = element("button", "copy", "Copy");
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(command.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(command);
      button.textContent = "Selected";
    }
  });
  return button;
}

function remark([label, text]) {
  const command = label === "rerun" && element("code", "", text);
  return [element("dt", "", label), element("dd", label, ...(command ? [command, copyButton(command)] : prose(text)))];
}

function describeFinding(finding, remarks = finding.remarks) {
  const [before, marked, after] = finding.source;
  return element(
    "article", finding.level,
    element("p", "", element("span", "badge", `${finding.level}[${finding.rule}]`), element("code", "muted", finding.operator)),
    element("h3", "", ...prose(finding.message)),
    finding.location && element("p", "", element("code", "", ...breakable(finding.location))),
    (before || marked || after) && element(
      "pre", "box",
      finding.line && element("span", "number", finding.line), before, marked && element("mark", "", marked), after,
    ),
    element("dl", "", ...remarks.flatMap(remark)),
    finding.raised && element("details", "", element("summary", "", "The whole error"), element("pre", "box", finding.raised)),
    finding.explanation && element("details", "", element("summary", "", "Why it matters"), ...prose(finding.explanation)),
  );
}

function describeMissed(row) {
  const items = row.missed.map(([place, condition]) =>
    element("li", "", element("code", "", ...breakable(place)), " ", element("span", "muted", condition)));
  return items.length ? [element("h3", "", "No call reached"), element("ul", "", ...items)] : [];
}

function describeResult(result) {
  const facts = [result.check, result.setting, result.effort, result.cached && "reused"].filter(Boolean).join(" · ");
  const levels = ["error", "warning", "expected"];
  const findings = [...result.findings].sort((a, b) => levels.indexOf(a.level) - levels.indexOf(b.level));
  return [
    element("h2", "", ...breakable(result.op)),
    element("p", "", element("span", `badge ${result.status}`, result.status), element("span", "muted", facts)),
    result.reason && element("pre", "box", ...prose(result.reason)),
    !result.reason && !findings.length && element("p", "muted", "No findings."),
    ...findings.map((finding) => describeFinding(finding)),
    ...describeMissed(result.row),
  ];
}

// Each op, with a link to each of its results.
function listOps(members) {
  const byOp = new Map();
  for (const { result } of members) byOp.set(result.op, [...(byOp.get(result.op) ?? []), result]);
  const link = (result) => Object.assign(element("a", "", result.check), { href: addressOf(placeOf(result)) });
  return element("ul", "ops", ...[...byOp].map(([op, own]) =>
    element("li", "", element("code", "", ...breakable(op)), ...distinct(own).flatMap((result) => [" ", link(result)]))));
}

function describeCause({ members, ops }) {
  const helps = new Map();
  for (const { result, finding } of members) {
    const help = finding.remarks.find(([label]) => label === "help")?.[1];
    if (help) helps.set(help, distinct([...(helps.get(help) ?? []), result.check]));
  }
  const each = [...helps].map(([help, where]) => ["help", helps.size > 1 ? `for ${where.join(", ")}: ${help}` : help]);
  const { finding } = members[0];
  const others = (wanted) => finding.remarks.filter(([label]) => wanted.includes(label));
  const remarks = [...others(["when", "note"]), ...each, ...others(["rerun", "reason"])];
  return [element("h2", "", counted(ops.length, "op")), describeFinding(finding, remarks), listOps(members)];
}

function describeGap({ row, reason, members, ops }) {
  if (row) return [element("h2", "", ...breakable(row.op)), ...describeMissed(row)];
  return [element("h2", "", counted(ops.length, "op")), element("pre", "box", ...prose(reason)), listOps(members)];
}
