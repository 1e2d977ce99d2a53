// The dashboard's first page: jobs, runners and builders.

/* global element, link, badge, table, twoLines, Card, numberText, secondsText, dateText,
   stateBadge, hasEnded, shortTarget */
/* exported ClusterView, targetCell */

function targetCell(target) {
  return Object.assign(element("span.short", shortTarget(target)), { title: target });
}

function lineForEachTarget(job, text) {
  return element("div", ...job.totals.map((totals) => element("div", text(totals))));
}

function jobNote(job) {
  if (job.error) return job.error.message;
  const waiting = job.totals.find((totals) => totals.waiting_for);
  return waiting && !hasEnded(job) && `waiting for ${waiting.waiting_for}`;
}

const JOB_COLUMNS = [
  ["Job", "short", (job) => element("code", link({ job: job.id }, job.id))],
  ["Workload", "text", (job) => twoLines(link({ job: job.id }, job.workload), jobNote(job))],
  ["State", "short", stateBadge],
  ["Target", "text", (job) => lineForEachTarget(job, ({ target }) => targetCell(target))],
  ["Best", "number", (job) => lineForEachTarget(job,
    ({ seconds }) => (seconds > 0 ? secondsText(seconds) : "–"))],
  ["Trials", "number", (job) => numberText(job.trials_done)],
  ["Owner", "name", (job) => job.owner],
  ["Submitted", "short", (job) => dateText(job.create_time)],
];

function healthCell({ health, excluded, health_reason: reason }) {
  const tone = health === "ok" ? "good" : excluded ? "bad" : "warn";
  return twoLines(badge(health, tone), reason);
}

function workerColumns(title, describe) {
  return [
    ["Name", "text", ({ info }) => twoLines(info.name, info.host)],
    [title, "text", ({ info }) => describe(info)],
    ["Health", "text", healthCell],
    ["Leases", "number", ({ leases, info }) => `${leases} of ${info.slots}`],
    ["Done", "number", (worker) => numberText(Number(worker.leases_done))],
    ["Joined", "short", (worker) => dateText(worker.join_time)],
  ];
}

const RUNNER_COLUMNS = workerColumns("Target",
  (info) => twoLines(targetCell(info.target), info.description));
const BUILDER_COLUMNS = workerColumns("Compiles for",
  (info) => twoLines([...info.devices, ...Object.keys(info.source_compilers).sort()].join(", "),
    info.compiler));

class ClusterView {
  // `page` is the token of a page of jobs, or "" for the newest.
  constructor(parent, page) {
    this.page = page;
    this.jobs = new Card("jobs", { content: "div.wide" });
    this.runners = new Card("runners", { content: "div.scroll" });
    this.builders = new Card("builders", { content: "div.scroll" });
    parent.replaceChildren(this.jobs.element, this.runners.element, this.builders.element);
    document.title = "hone";
  }

  show({ listed, connected }) {
    const older = listed.next_page_token;
    this.jobs.show("Jobs", "",
      listed.jobs.length > 0
        ? table(JOB_COLUMNS, listed.jobs)
        : element("p.empty", "No jobs yet. Submit one with hone tune --server."),
      (this.page || older) && element("nav",
        this.page && link({}, "Newest jobs"), older && link({ page: older }, "Older jobs")));
    for (const [card, title, kind, columns] of [
      [this.runners, "Runners", "WORKER_KIND_RUNNER", RUNNER_COLUMNS],
      [this.builders, "Builders", "WORKER_KIND_BUILDER", BUILDER_COLUMNS],
    ]) {
      const workers = connected.workers.filter((worker) => worker.info.kind === kind);
      card.show(title, "",
        workers.length > 0 ? table(columns, workers) : element("p.empty", "None is connected"));
    }
  }
}
