// The report's data, and what can be asked of it.
const byId = (id) => document.getElementById(id);
const { statuses, checks, systems, results, causes, prefix } = JSON.parse(byId("data").textContent);
// "warning" is no status, but people look for it among them: just after what fails the gate.
const tones = statuses.flatMap((status) => (status === "xfailed" ? ["warning", status] : [status]));
const distinct = (values) => [...new Set(values)];
const settings = distinct(results.map((result) => result.setting));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const fails = (result) => result.rank < tones.indexOf("warning");

// One row for each op, device and dtype, in order of name.
const rows = (() => {
  const found = new Map();
  for (const result of results) {
    result.findings ??= [];
    result.reason ??= "";
    const key = `${result.op}\n${result.setting}`;
    if (!found.has(key)) found.set(key, { op: result.op, setting: result.setting, members: [], missed: [], aliases: [] });
    const row = (result.row = found.get(key));
    row.members.push(result);
    row.missed.push(...(result.missed ?? []));
    row.aliases.push(...(result.aliases ?? []));
    const warns = result.findings.some((finding) => finding.level === "warning");
    result.tones = warns ? [result.status, "warning"] : [result.status];
    result.rank = Math.min(...result.tones.map((tone) => tones.indexOf(tone)));
  }
  return [...found.keys()].sort(new Intl.Collator("en", { numeric: true }).compare).map((key) => found.get(key));
})();

// What a search looks in. It is put together on the first one, as that takes a while.
function searchText(result) {
  const words = (finding) => [
    finding.rule, finding.message, finding.operator, finding.location, finding.source.join(""),
    ...finding.remarks.map(([, text]) => text),
  ];
  const { op, check, setting, reason, row } = result;
  return (result.text ??= [op, ...row.aliases, check, setting, ...result.tones, reason, ...result.findings.flatMap(words)]
    .join("\n").toLowerCase());
}

// The results that pass every filter of the state but the one on their status.
function matching(state) {
  const words = state.q.toLowerCase().split(/\s+/).filter(Boolean);
  return results.filter((result) =>
    (!state.under || result.check === state.under) &&
    (!state.setting || result.setting === state.setting) &&
    (!state.rule || result.findings.some((finding) => finding.rule === state.rule)) &&
    words.every((word) => searchText(result).includes(word)));
}

const opsOf = (members) => distinct(members.map(({ result }) => result.op));

// One for each rule and source line, errors first, and then by how many ops they break.
function causesAmong(shown, rule) {
  const found = causes.map(({ id, places }) => ({
    id,
    members: places
      .map(([at, index]) => ({ result: results[at], finding: results[at].findings[index] }))
      .filter(({ result, finding }) => shown.has(result) && (!rule || finding.rule === rule)),
  })).filter(({ members }) => members.length);
  for (const cause of found) cause.ops = opsOf(cause.members);
  const isError = ({ members }) => members[0].finding.level === "error";
  return found.sort((a, b) => isError(b) - isError(a) || b.ops.length - a.ops.length);
}

// What was skipped or left out, by its reason, and then the lines that no call reached, by op.
function gapsAmong(shown) {
  const found = new Map();
  for (const result of shown) {
    const reasons = result.status === "skipped" ? [result.reason] : result.notes ?? [];
    for (const reason of reasons) {
      const kind = result.status === "skipped" ? "skipped" : "note";
      const id = `${kind}: ${reason}`;
      if (!found.has(id)) found.set(id, { id, kind, reason, members: [] });
      found.get(id).members.push({ result });
    }
  }
  const gaps = [...found.values()];
  for (const gap of gaps) gap.ops = opsOf(gap.members);
  gaps.sort((a, b) => (b.kind === "skipped") - (a.kind === "skipped") || b.ops.length - a.ops.length);
  const partly = distinct([...shown].map((result) => result.row)).filter((row) => row.missed.length);
  return [...gaps, ...partly.map((row) => ({ id: `lines: ${row.op} ${row.setting}`, kind: "not reached", row }))];
}
