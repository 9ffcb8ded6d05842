// One episode: its verdict, its timeline and its patch.

import { download, get } from "./api.js";
import { meter } from "./charts.js";
import { badge, clock, count, decimal, duration, empty, h, into, link, shortId, sum, table, words } from "./dom.js";
import { chips, OUTCOMES, STAGES, stageBar, stages, status } from "./episodes.js";

const MAX_PATCH_LINES = 3000;
const GROUP_SHOWN = 32;
const STAGE_OF = { exec: "commands", launch: "commands", process: "commands", file: "commands", diff: "grading", evaluate: "grading" };
const GRADED_BY = {
  tests: "the test lists",
  test_exit_code: "the test command's exit status",
  exit_code: "the script's exit status",
  reward_file: "the script's reward file",
  expected_results: "the expected results",
};

export async function detail({ lease: id, evaluation: chosen }) {
  const { lease, events, patch } = await get(`leases/${encodeURIComponent(id)}`);
  const shown = chosen ?? lease.evaluation_id;
  const [verdict, others, group] = await Promise.all([
    shown && get(`evaluations/${encodeURIComponent(shown)}`).catch(unlessGone),
    lease.patch_id && get("evaluations", { patch_id: lease.patch_id, limit: 20 }),
    lease.group && get("leases", { run: lease.run, group: lease.group, episodes: true, limit: GROUP_SHOWN }),
  ]);
  return () =>
    into(
      "detail",
      summary(lease, group),
      card("Verdict", verdict ? explain(lease, verdict) : ungraded(lease), alike(lease, others)),
      card("Timeline", timeline(lease, events)),
      card("Patch", patch ? diff(patch) : empty(patch === "" ? "The patch is empty." : "No patch was taken.")),
    );
}

function unlessGone(error) {
  if (error.status !== 404) throw error;
}

const card = (title, ...content) => h("section.card", h("h2", title), content);
const plain = (text) => text.replace(/\x1b\[[0-9;]*m/g, ""); // Colour codes only get in the way.

function summary(lease, group) {
  const { run } = lease;
  const seconds = stages(lease);
  const spent = Object.entries(seconds).filter(([, each]) => each >= 0.0005);
  const facts = {
    Lease: h("code", lease.lease_id),
    Run: lease.run && link({ run }, run),
    Group: lease.group && link({ run, group: lease.group }, lease.group),
    Labels: Object.keys(lease.labels).length > 0 && h("span.chips", chips(lease.labels, { run })),
    Node: lease.node,
    Image: lease.image,
    "Image id": lease.image_id && h("code", { title: lease.image_id }, lease.image_id.replace(/(sha256:.{12}).*/, "$1")),
    Granted: clock(lease.granted_at),
    Commands: count(lease.commands),
    Held: lease.ended_at && duration(lease.ended_at - lease.granted_at),
  };
  return h(
    "section.card",
    h(
      "div.heading",
      h("h1", lease.instance_id || lease.task || "A lease", " ", lease.state !== "open" && badge(status(lease)), lease.state !== "closed" && badge(lease.state)),
      link({ run }, "← The run"),
    ),
    lease.fault && h("p.note", h("b", words(lease.fault)), `: ${lease.fault_message}`),
    h("dl", Object.entries(facts).map(([name, value]) => value && h("div", h("dt", name), h("dd", value)))),
    h("div.stages", stageBar(seconds, sum(Object.values(seconds)) || 1)),
    h("ul.legend", spent.map(([name, each]) => h("li", h(`i.${name}`), `${STAGES[name]} `, h("b", duration(each))))),
    group?.leases?.length > 1 && siblings(lease, group),
  );
}

function siblings(lease, { leases, more }) {
  const chip = (each) => {
    const text = each.reward === undefined ? status(each) : decimal(each.reward);
    const mark = h(`span.badge.${status(each)}`, { title: `${shortId(each.lease_id)}: ${words(status(each))}` }, text);
    if (each.lease_id === lease.lease_id) mark.setAttribute("aria-current", "true");
    return link({ lease: each.lease_id }, mark);
  };
  return h("p.chips.siblings", h("span.quiet", "Rewards in its group"), leases.toReversed().map(chip), more && "…");
}

function ungraded(lease) {
  if (lease.outcome) return empty("The record of its evaluation is no longer kept, or is on another node.");
  if (status(lease) === "fault") return empty(OUTCOMES.fault);
  return empty(lease.patch_id ? "Its patch has not been graded." : "Nothing has been graded.");
}

function explain(lease, { evaluation, output, warnings, failed_tests, missing_tests, guards }) {
  const { evaluation_id: id, lease_id: place, passed, failed } = evaluation;
  const missing = new Map(Object.entries(missing_tests));
  const save = ({ target }) =>
    download(`evaluations/${encodeURIComponent(id)}/log`, `${id}.log`).catch((error) =>
      target.replaceWith(h("span.bad", error.message)),
    );
  return [
    h("p.reward", h(`b.${evaluation.outcome}`, `Reward ${+evaluation.reward.toFixed(4)}`), OUTCOMES[evaluation.outcome]),
    h(
      "p.quiet",
      `Graded by ${GRADED_BY[evaluation.graded_by] ?? words(evaluation.graded_by)}, in ${duration(evaluation.seconds)}. `,
      passed === undefined ? `Exit status ${evaluation.returncode}. ` : `Tests: ${passed} passed, ${failed} did not. `,
      `Guards: ${guards.map(words).join(", ") || "none"}. `,
      place && place !== lease.lease_id && ["The patch was graded in ", link({ lease: place }, "another lease"), "."],
    ),
    [evaluation.error, ...warnings].map((text) => text && h("p.note", text)),
    Object.entries(failed_tests).map(([list, names]) => {
      const ran = names.filter((name) => !missing.has(name));
      return ran.length > 0 && [h("h3", `Failed in ${list}`), h("ul.tests", ran.map((name) => h("li", name)))];
    }),
    Object.entries(failed_tests).map(([list, names]) => {
      const absent = names.filter((name) => missing.has(name));
      const item = (name) => h("li", name, missing.get(name) && h("span.quiet", ` (the log has ${missing.get(name)})`));
      return absent.length > 0 && [h("h3", `In ${list}, but missing from the log`), h("ul.tests.missing", absent.map(item))];
    }),
    h(
      "details",
      { id: `tail-${id}`, open: evaluation.outcome !== "resolved" && "" },
      h("summary", "The end of the test run"),
      h("pre.tail", { id: `output-${id}` }, h("span", plain(output) || "It printed nothing.")),
    ),
    h("button", { type: "button", click: save }, "Download the whole log"),
  ];
}

function alike(lease, others) {
  const all = others?.evaluations ?? [];
  if (all.every((each) => each.evaluation_id === lease.evaluation_id)) return null;
  const rows = all.map((each) => [
    link({ lease: lease.lease_id, evaluation: each.evaluation_id }, clock(each.at)),
    badge(each.outcome),
    each.run,
    duration(each.seconds),
  ]);
  return [
    h("h3", "Verdicts on the same patch"),
    new Set(all.map((each) => each.outcome)).size > 1 &&
      h("p.note", "They differ: a test may be flaky, or the script or its limits changed."),
    table(["When", "Outcome", "Run", ">Took"], rows),
  ];
}

// The wait for the lease is one event in the records. Here each of its stages has a row.
function byStage(lease, event) {
  if (event.kind === "start") return [{ ...event, kind: "launch" }]; // Of a process, and no stage.
  if (event.kind !== "allocate") return [event];
  const texts = { queue: "waiting for a slot", pull: "pulling or building the image", setup: "the task's set-up scripts", start: event.text };
  let end = event.at;
  return Object.entries(texts).flatMap(([kind, text]) => {
    const seconds = lease[`${kind}_seconds`];
    end += seconds;
    return kind === "start" || seconds >= 0.1 ? [{ ...event, kind, text, seconds, at: end - seconds }] : [];
  });
}

function timeline(lease, recorded) {
  const events = recorded.flatMap((event) => byStage(lease, event));
  const start = Math.min(lease.granted_at, ...events.map((each) => each.at));
  const whole = Math.max(...events.map((each) => each.at + each.seconds - start), 0.001);
  const rows = events.map((event) => {
    const width = Math.max(event.seconds / whole, 0.012);
    const problem = trouble(event);
    const line = event.kind === "evaluate" ? words(event.text) : event.text.trim().split("\n")[0];
    return [
      event.omitted_before > 0 && empty(`${count(event.omitted_before)} events are not kept.`),
      h(
        "details.event",
        { id: `event-${event.kind}-${event.at}` },
        h(
          "summary",
          h("span.quiet.number", `+${duration(event.at - start)}`),
          h("span.quiet", event.kind),
          h("code", line),
          h("span", problem && badge("failed", problem)),
          h("span.number", event.kind !== "error" && duration(event.seconds)),
          meter(
            [[problem ? "tests_failed" : (STAGE_OF[event.kind] ?? event.kind), Math.min((event.at - start) / whole, 1 - width), width]],
            `${clock(event.at)}, for ${duration(event.seconds)}`,
          ),
        ),
        STAGE_OF[event.kind] === "commands" && h("pre.command", event.text),
        h("pre", { id: `output-${event.kind}-${event.at}` }, plain(event.output) || "No output."),
      ),
    ];
  });
  return [rows, lease.busy && empty("A call is in flight.")];
}

function trouble({ kind, timed_out, oom_killed, returncode }) {
  if (kind === "error") return "error";
  if (timed_out) return "timed out";
  return oom_killed ? "out of memory" : returncode ? `exit ${returncode}` : "";
}

function diff(patch) {
  const lines = patch.replace(/\n$/, "").split("\n");
  let inHeader = true;
  const shown = lines.slice(0, MAX_PATCH_LINES).map((line) => {
    if (line.startsWith("diff --git ")) inHeader = true;
    else if (line.startsWith("@@")) inHeader = false;
    const kind = inHeader ? "file" : ({ "+": "added", "-": "removed", "@": "hunk" }[line[0]] ?? "same");
    return h(`span.${kind}`, `${line}\n`);
  });
  const left = lines.length - shown.length;
  return [
    h("pre.diff", shown),
    left > 0 && empty(`${count(left)} more lines: swe-pool logs --patch prints them.`),
  ];
}
