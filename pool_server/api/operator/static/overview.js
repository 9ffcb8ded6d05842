// The pool at a glance, its latest runs, and the list of leases.

import { get } from "./api.js";
import { everyInterval, meter, sparkline, stacked } from "./charts.js";
import { badge, clock, count, decimal, duration, empty, h, into, link, percent, shortId, sum, table, tile, words } from "./dom.js";
import { VERDICTS } from "./episodes.js";

const RUNS_SHOWN = 5;
const STAGES = {
  queue: "Waiting for a slot",
  pull: "Pulling images",
  start: "Starting containers",
  exec: "Commands",
  diff: "Diffs",
  evaluate: "Evaluations",
};

export async function overview({ span, runs: limit, ...filters }) {
  const [{ pool }, activity, page, latest] = await Promise.all([
    get("status"),
    get("activity", { span }),
    get("leases", filters),
    get("runs", { limit: limit ?? RUNS_SHOWN + 1 }),
  ]);
  return () => {
    const intervals = everyInterval(activity);
    into("tiles", tiles(pool, intervals));
    into("runs", runs(latest.runs, limit));
    into("timings", timings(intervals));
    into("verdicts", verdicts(intervals));
    into("nodes", nodes(pool.nodes));
    into("load", load(intervals));
    into("leases", leases(page, activity.now, filters, span));
  };
}

function totals(counts) {
  const total = new Map();
  for (const [name, number] of counts.flatMap((each) => Object.entries(each))) {
    total.set(name, (total.get(name) ?? 0) + number);
  }
  return total;
}

function tiles(pool, intervals) {
  const across = (field) => count(sum(pool.nodes.map((node) => node[field])));
  const outcomes = totals(intervals.map((each) => each.outcomes));
  const errors = totals(intervals.map((each) => each.errors));
  const graded = sum([...outcomes.values()]);
  const rate = graded ? `${Math.round((100 * (outcomes.get("resolved") ?? 0)) / graded)}%` : "–";
  const named = [...errors].sort((a, b) => b[1] - a[1]).map(([code, n]) => `${n} ${words(code)}`);
  return [
    tile("Slots in use", across("active_containers"), `of ${across("max_containers")}`),
    tile("Open leases", count(pool.total_leases), "rollouts and evaluations"),
    tile("Waiting", count(pool.waiting), "requests in the queue", pool.waiting > 0),
    tile("Warm", count(pool.warm), "containers ready to lease"),
    tile("Resolved", rate, `of ${count(graded)} verdicts`),
    tile("Errors", count(sum([...errors.values()])), named.join(", ") || "none", errors.size > 0),
  ];
}

function runs(all, limit) {
  if (!all.length) return empty("No episode yet. Give leases a run, and it shows here.");
  const rows = all.slice(0, limit ?? RUNS_SHOWN).map((each) => [
    link({ run: each.run }, h("span.name", each.run || "Episodes with no run")),
    count(each.episodes),
    each.graded ? decimal(each.reward / each.graded) : "–",
    percent(each.resolved, each.graded),
    meter([["resolved", 0, each.resolved / (each.graded || 1)]], `${each.resolved} of ${each.graded} resolved`),
    clock(each.first_at),
    clock(each.last_at),
  ]);
  return [
    table(["Run", ">Episodes", ">Mean reward", ">Resolved", "", ">Began", ">Latest"], rows),
    all.length > rows.length && h("p.paging", link({ runs: 200 }, "Older runs →")),
  ];
}

function timings(intervals) {
  const seconds = (stage) => sum(intervals.map((each) => each.timings[stage]?.seconds ?? 0));
  const longest = Math.max(...Object.keys(STAGES).map(seconds)) || 1;
  const rows = Object.entries(STAGES).map(([stage, name]) => {
    const parts = intervals.map((each) => each.timings[stage] ?? { seconds: 0, counts: {} });
    const counts = totals(parts.map((part) => part.counts));
    const calls = sum([...counts.values()]);
    const means = parts.map((part) => part.seconds / (sum(Object.values(part.counts)) || 1));
    const describe = (i) => `${clock(intervals[i].at)}: ${duration(means[i])}`;
    return [
      name,
      count(calls),
      calls ? duration(seconds(stage) / calls) : "–",
      calls ? percentile(counts, 0.95 * calls) : "–",
      sparkline(means, describe, `${name}: the mean over time`),
      calls ? duration(seconds(stage)) : "–",
      meter([["containers", 0, seconds(stage) / longest]], `${name}: the total`),
    ];
  });
  return table(["Stage", ">Count", ">Mean", ">95%", "Mean over time", ">Total", ""], rows);
}

function percentile(counts, rank) {
  const bounds = [...counts.keys()].filter((bound) => bound !== "+Inf").sort((a, b) => a - b);
  const bound = bounds.find((each) => (rank -= counts.get(each)) <= 0);
  return bound ? `≤ ${duration(+bound)}` : "> 30 min";
}

function verdicts(intervals) {
  return stacked(intervals, Object.keys(VERDICTS), (each, name) => each.outcomes[name], {
    label: "Verdicts over time",
    height: 170,
    legend: (values) => sum(values) > 0 && count(sum(values)),
  });
}

function load(intervals) {
  return stacked(intervals, ["containers", "waiting"], (each, name) => each.peaks[name], {
    label: "Containers and waiting requests over time",
    height: 64,
    legend: (values) => `up to ${count(Math.max(...values))}`,
  });
}

function nodes(all) {
  const rows = all.map((node) => {
    const share = (number) => number / (node.max_containers || 1);
    const taken = share(node.active_containers - node.warm);
    const parts = [["containers", 0, taken], ["warm", taken, share(node.warm)]];
    return [
      node.url.replace(/^\w+:\/\//, ""),
      badge(!node.healthy ? "down" : node.draining ? "draining" : "up"),
      meter(parts, `${node.active_containers} of ${node.max_containers} slots in use`),
      `${node.active_containers} / ${node.max_containers}`,
      node.leases,
      node.warm,
      node.waiting,
    ];
  });
  const reasons = all.map((node) => node.error && h("p.note", node.error));
  return [table(["Node", "State", "", ">Slots", ">Leases", ">Warm", ">Waiting"], rows), reasons];
}

function leases({ leases, more, unreachable }, now, { before, ...filters }, span) {
  const here = Object.fromEntries(Object.entries({ ...filters, span }).filter(([, value]) => value));
  const paging = h(
    "p.paging",
    before && link(here, "← Newest"),
    more && link({ ...here, before: leases.at(-1).granted_at }, "Older →"),
  );
  const gap = unreachable?.length > 0 && h("p.note", `The leases of ${unreachable.join(", ")} are missing: no answer came.`);
  if (!leases.length) {
    const filtered = before || Object.values(filters).some(Boolean);
    return [gap, empty(filtered ? "No lease matches." : "No lease has been granted yet."), paging];
  }
  const rows = leases.map((lease) => [
    link({ lease: lease.lease_id }, h("code", shortId(lease.lease_id))),
    h("span.name", { title: lease.instance_id }, lease.instance_id || "–"),
    lease.run ? link({ run: lease.run }, h("span.name", lease.run)) : "–",
    lease.kind,
    badge(lease.state, lease.busy ? "busy" : lease.state),
    lease.outcome && badge(lease.outcome),
    clock(lease.granted_at),
    duration(lease.queue_seconds),
    duration(lease.allocate_seconds - lease.queue_seconds),
    count(lease.commands),
    duration(Math.max(0, (lease.ended_at ?? now) - lease.granted_at)),
  ]);
  const headings = ["Lease", "Instance", "Run", "Kind", "State", "Outcome", ">Granted", ">Queue", ">Set-up, start", ">Commands", ">Held"];
  return [gap, table(headings, rows), paging];
}
