// One run: its rewards, outcomes, tasks, time and faults, and the list of its episodes.

import { download, get } from "./api.js";
import { curve, histogram, meter } from "./charts.js";
import { clock, count, decimal, duration, empty, h, into, link, percent, sum, table, tile, words } from "./dom.js";
import { episodes, OUTCOMES, STAGES, withLabel } from "./episodes.js";

const TASKS_SHOWN = 200;
const GRADED_TO_A_POINT = 8;
const SECTIONS = {
  "": ["resolved", "tests_failed", "no_results", "patch_rejected", "timeout", "crashed"],
  "Cheated or wrecked": ["tampered", "forfeited"],
  "No verdict, so no reward": ["fault", "ungraded", "open"],
};

const some = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

// `scope` narrows the whole view. `outcome`, `fault` and `before` narrow only the list.
export async function run({ run, group, labels, task, by, outcome, fault, before }) {
  const scope = { run, group, labels, task };
  const here = { ...scope, by };
  const [report, page] = await Promise.all([
    get("report", scope),
    get("leases", { ...scope, outcome, fault, before, episodes: true, limit: 25 }),
  ]);
  return () => {
    const all = add(report.points);
    into("run-name", h("h1", run || "Episodes with no run"), all.episodes > 0 && h("p.quiet", `${clock(all.first_at)} to ${clock(all.last_at)}`));
    into("run-scope", narrowedBy(here), gaps(report));
    into("run-labels", report.labels.slice(0, 500).map(({ name, value }) => h("option", { value: `${name}=${value}` })));
    into("run-tiles", tiles(report, all));
    into("run-axes", axes(report.labels, here));
    into("run-reward", by ? byLabel(report.labels, here) : overTime(report));
    into("run-outcomes", outcomes(report.outcomes, all, here));
    into("run-time", time(report.seconds, all.episodes - (report.outcomes.open ?? 0)));
    into("run-faults", faults(report.faults, here));
    into("run-tasks", tasks(report.tasks, here));
    into("run-listed", (outcome || fault) && link({ ...here, list: 1 }, h("span.chip.set", `${words(outcome ?? fault)} ×`)));
    into("run-episodes", episodes(page, here, { outcome, fault }, before));
  };
}

export function narrow(query, form) {
  const [, name, value] = form.elements.label.value.match(/^([^=]+)=(.*)$/s) ?? [];
  const labelled = name ? withLabel(query, name.trim(), value) : query;
  return { ...labelled, group: form.elements.group.value.trim() || query.group, before: undefined };
}

export async function save({ run, group, labels, task }, details) {
  const name = `${run.replace(/[^\w.-]+/g, "_") || "episodes"}.jsonl`;
  await download("episodes", name, { run, group, labels, task, details });
}

function add(tallies) {
  const total = (field) => sum(tallies.map((each) => each[field]));
  const counts = Object.fromEntries(["episodes", "graded", "resolved", "reward"].map((field) => [field, total(field)]));
  return { ...counts, first_at: tallies[0]?.first_at, last_at: tallies.at(-1)?.last_at };
}

function narrowedBy(here) {
  const labels = JSON.parse(here.labels ?? "{}");
  const set = [
    ...["group", "task"].filter((name) => here[name]).map((name) => [`${name} ${here[name]}`, { ...here, [name]: undefined }]),
    ...Object.entries(labels).map(([name, value]) => [`${name}=${value}`, withLabel(here, name)]),
  ];
  return set.length > 0 && h("p.chips", h("span.quiet", "Only"), set.map(([text, without]) => link(without, h("span.chip.set", `${text} ×`))));
}

function gaps({ unreachable, cut }) {
  return [
    unreachable && h("p.note", `The episodes of ${unreachable.join(", ")} are missing: no answer came.`),
    cut && h("p.quiet", "Of labels, tasks or groups with very many values, only the newest are shown."),
  ];
}

function tiles(report, all) {
  const groups = Object.values(report.groups).filter(([graded]) => graded > 1);
  const mixed = groups.filter(([, , low, high]) => low < high).length;
  const { open = 0, fault = 0, tampered = 0, forfeited = 0 } = report.outcomes;
  const refused = sum(report.faults.map((each) => each.refusals));
  return [
    tile("Episodes", count(all.episodes), open ? `${count(open)} still open` : `${count(all.graded)} graded`),
    tile("Mean reward", all.graded ? decimal(all.reward / all.graded) : "–", `of ${count(all.graded)} verdicts`),
    tile("Groups that teach", percent(mixed, groups.length), `${count(mixed)} of ${count(groups.length)} are mixed`),
    tile("Tampered", count(tampered), "passed by forgery", tampered > 0),
    tile("Forfeited", count(forfeited), "left nothing to grade", forfeited > 0),
    tile("Lost to faults", count(fault), refused ? `${some(refused, "request")} refused` : "never scored", fault + refused > 0),
  ];
}

function axes(slices, here) {
  const names = [...new Set(slices.map((each) => each.name))].sort().slice(0, 16);
  const choice = (by, text) => link({ ...here, by }, h(by === here.by ? "span.chip.set" : "span.chip", text));
  return h("p.chips", h("span.quiet", "by"), choice(undefined, "time"), names.map((name) => choice(name, name)));
}

function point(x, name, { reward, graded }, target) {
  return { x, y: reward / graded, target, told: `${name}\nmean reward ${decimal(reward / graded)} of ${count(graded)}` };
}

function overTime({ points, step }) {
  const graded = points.filter((each) => each.graded);
  if (!graded.length) return empty("Nothing has been graded.");
  // A mean of one or two episodes is noise, so a small run gets wider points.
  const most = Math.max(4, add(graded).graded / GRADED_TO_A_POINT);
  let spans = graded.map((each) => [each]);
  while (spans.length > most) {
    step *= 2;
    spans = [...Map.groupBy(graded, (each) => Math.floor(each.first_at / step)).values()];
  }
  return curve(spans.map(add).map((each) => point((each.first_at + each.last_at) / 2, clock(each.first_at), each)), clock, "Mean reward over time");
}

function byLabel(slices, here) {
  const graded = slices.filter((each) => each.name === here.by && each.graded);
  const only = (each) => withLabel(here, each.name, each.value);
  if (!graded.length) return empty("No graded episode has this label.");
  if (graded.length > 2 && graded.every((each) => each.value.trim() && Number.isFinite(+each.value))) {
    const points = graded.map((each) => point(+each.value, `${each.name}=${each.value}`, each, only(each)));
    return curve(points.sort((a, b) => a.x - b.x), (x) => `${here.by} ${+x.toPrecision(6)}`, `Mean reward by ${here.by}`);
  }
  const top = Math.max(1, ...graded.map((each) => each.reward / each.graded));
  const rows = graded.sort((a, b) => a.value.localeCompare(b.value, "en", { numeric: true })).map((each) => [
    link(only(each), h("span.name", each.value || "–")),
    count(each.graded),
    decimal(each.reward / each.graded),
    meter([["containers", 0, Math.max(0, each.reward / each.graded / top)]], "Mean reward"),
  ]);
  return h("div.short", { id: "by-label" }, table([here.by, ">Graded", ">Mean reward", ""], rows));
}

function outcomes(counts, all, here) {
  const row = (name) =>
    link(
      { ...here, outcome: name, list: 1 },
      h("span", { title: OUTCOMES[name] }, h(`i.${name}`), words(name)),
      meter([[name, 0, (counts[name] ?? 0) / (all.episodes || 1)]], OUTCOMES[name]),
      h("b.number", count(counts[name] ?? 0)),
      h("span.quiet.number", percent(counts[name] ?? 0, all.episodes)),
    );
  const always = ["resolved", "tests_failed", "tampered", "forfeited", "fault"];
  return Object.entries(SECTIONS).map(([title, names]) => [
    title && h("h3", title),
    h("div.bars", names.filter((name) => counts[name] || always.includes(name)).map(row)),
  ]);
}

function time(seconds, ended) {
  if (!ended) return empty("No episode has ended.");
  const whole = sum(Object.values(seconds).map(([total]) => total)) || 1;
  const rows = Object.entries(STAGES).map(([stage, name]) => {
    const [total, longest] = seconds[stage];
    return [
      [h(`i.${stage}`), name],
      duration(total / ended),
      duration(longest),
      meter([[stage, 0, total / whole]], `${name}: ${duration(total)} in all`),
      percent(total, whole),
    ];
  });
  return table(["Stage", ">Mean", ">Longest", "", ">Share"], rows);
}

function faults(all, here) {
  if (!all.length) return empty("None. Every request got its lease, and no lease was lost.");
  return all.map(({ fault, episodes, graded, refusals, message }) => {
    const counts = [
      episodes > 0 && link({ ...here, fault, list: 1 }, some(episodes, "episode")),
      graded > 0 && h("span.quiet", `${count(graded)} graded all the same`),
      refusals > 0 && h("span", `${some(refusals, "request")} refused`),
    ];
    return h("div.cause", h("p", h("b", words(fault)), counts), h("p.quiet", { title: message }, message));
  });
}

function tasks(scores, here) {
  const tried = Object.entries(scores).filter(([, [graded]]) => graded > 1);
  if (!tried.length) return empty("No task has two verdicts yet.");
  // Partial rewards that differ still teach, though nothing was resolved.
  const alike = tried.filter(([, [, , low, high]]) => low === high);
  const passed = alike.filter(([, [graded, resolved]]) => resolved === graded);
  const failed = alike.filter(([, [, resolved]]) => resolved === 0);
  const bins = Array(10).fill(0);
  for (const [, [graded, resolved, low, high]] of tried) if (low < high) bins[Math.min(9, Math.floor((10 * resolved) / graded))]++;
  const bars = [
    ["tests_failed", failed.length, "every rollout fails"],
    ...bins.map((number, i) => ["containers", number, `${10 * i} to ${10 * i + 10}% pass`]),
    ["resolved", passed.length, "every rollout passes"],
  ];
  const list = (id, title, found) => {
    const rows = found.sort((a, b) => b[1][0] - a[1][0] || a[0].localeCompare(b[0])).slice(0, TASKS_SHOWN);
    return h(
      "div",
      h("h3", `${title} `, h("span.quiet", `${count(found.length)} of ${count(tried.length)}`)),
      h(
        "ul.short",
        { id },
        rows.map(([task, [graded, resolved]]) => h("li", link({ ...here, task, list: 1 }, h("span.name", task)), h("span.quiet.number", `${resolved} of ${graded}`))),
        found.length > rows.length && h("li.quiet", `and ${count(found.length - rows.length)} more`),
      ),
    );
  };
  return h(
    "div.thirds",
    h("div", h("h3", "Tasks by pass rate"), histogram(bars, ["none pass", "half", "all pass"], "Tasks by pass rate")),
    list("always-fail", "Every rollout fails", failed),
    list("always-pass", "Every rollout passes", passed),
  );
}
