// What the views share about episodes: the names of outcomes and stages, labels, and the list.

import { meter } from "./charts.js";
import { badge, clock, count, decimal, duration, empty, h, link, shortId, sum, table } from "./dom.js";

export const VERDICTS = {
  resolved: "The patch passed.",
  tests_failed: "The tests ran, and the patch did not pass them.",
  no_results: "The test run gave no results that can be believed.",
  patch_rejected: "The patch was empty or did not apply.",
  timeout: "The tests passed their time limit.",
  crashed: "The test run was killed.",
  tampered: "The tests passed by forgery, so the patch earns nothing.",
  forfeited: "The agent left nothing to grade.",
};
export const OUTCOMES = {
  ...VERDICTS,
  fault: "A fault left it with no verdict. That says nothing about the patch.",
  ungraded: "It was closed with no verdict.",
  open: "It is still running.",
};
export const STAGES = {
  queue: "Queue",
  pull: "Image",
  setup: "Set-up",
  start: "Start",
  commands: "Commands",
  worker: "Model and worker",
  grading: "Grading",
};

export const status = (lease) => lease.outcome ?? (lease.state === "open" ? "open" : lease.fault ? "fault" : "ungraded");

// With no value, the label is dropped.
export function withLabel(query, name, value) {
  const labels = JSON.stringify({ ...JSON.parse(query.labels ?? "{}"), [name]: value });
  return { ...query, labels: labels === "{}" ? undefined : labels };
}

export function chips(labels, query) {
  return Object.entries(labels).map(([name, value]) =>
    link(withLabel(query, name, value), h("span.chip", { title: `${name}=${value}` }, `${name}=${value}`)),
  );
}

export function stages(lease) {
  const commands = lease.command_seconds + lease.file_seconds;
  const grading = lease.diff_seconds + lease.evaluate_seconds;
  return {
    queue: lease.queue_seconds,
    pull: lease.pull_seconds,
    setup: lease.setup_seconds,
    start: lease.start_seconds,
    commands,
    worker: lease.ended_at ? Math.max(0, lease.ended_at - lease.granted_at - commands - grading) : 0,
    grading: grading + lease.graded_apart_seconds,
  };
}

export function stageBar(seconds, whole) {
  let x = 0;
  const parts = Object.entries(seconds).map(([name, each]) => [name, (x += each / whole) - each / whole, each / whole]);
  return meter(parts, Object.entries(seconds).map(([name, each]) => `${STAGES[name]}: ${duration(each)}`).join("\n"));
}

export function episodes({ leases, more }, here, listed, before) {
  const paging = h(
    "p.paging",
    before && link({ ...here, ...listed, list: 1 }, "← Newest"),
    more && link({ ...here, ...listed, list: 1, before: leases.at(-1).granted_at }, "Older →"),
  );
  if (!leases.length) return [empty("No episode matches."), paging];
  const took = (lease) => sum(Object.values(stages(lease)));
  const longest = Math.max(...leases.map(took)) || 1;
  const rows = leases.map((lease) => [
    link({ lease: lease.lease_id }, h("code", shortId(lease.lease_id))),
    lease.task ? link({ lease: lease.lease_id }, h("span.name.plain", { title: lease.task }, lease.task)) : "–",
    badge(status(lease)),
    lease.reward === undefined ? "–" : decimal(lease.reward),
    lease.group ? link({ ...here, group: lease.group }, h("span.name.brief", { title: lease.group }, lease.group)) : "–",
    h("span.name", chips(lease.labels, here)),
    count(lease.commands),
    clock(lease.granted_at),
    lease.ended_at ? duration(took(lease)) : "–",
    stageBar(stages(lease), longest),
  ]);
  return [table(["Episode", "Task", "Outcome", ">Reward", "Group", "Labels", ">Commands", ">Granted", ">Took", ""], rows), paging];
}
