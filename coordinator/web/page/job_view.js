// One job: a report, and a page of the dashboard.

/* global element, button, table, twoLines, Slot, Card, Chart, numberText, countText, percentText,
   secondsText, clockText, rateText, dateText, stateBadge, hasEnded, rankedSeconds, shownRecord,
   failuresByKind, fastestSoFar, bestTimePlot, trialsPlot, roofline, rooflinePlot */
/* exported JobView */

const MESSAGES_SHOWN = 10;

class ChartCard extends Card {
  constructor(id, options) {
    super(id, options);
    this.chart = new Chart();
  }

  draw(title, caption, plot, ifEmpty) {
    this.show(title, caption, plot ? this.chart.element : element("p.empty", ifEmpty));
    if (plot) this.chart.draw(plot);
  }
}

function tile(title, figure, note) {
  return element("div",
    element("dt", title), element("dd.figure", figure), element("dd.muted", note));
}

function taskName({ names }) {
  return names.length > 1 ? `${names[0]} and ${names.length - 1} more` : names[0] || "unnamed";
}

// A job's work for one target. Its `tasks` are in the order of their cost; a job that tunes no
// model has one.
class TargetWork {
  constructor(job, trials, target) {
    this.job = job;
    this.target = target;
    this.tasks = job.progress.flatMap((part, index) => {
      if (part.target !== target) return [];
      const record = shownRecord(job, part);
      const weight = part.task ? part.task.weight : 1;
      const name = part.task ? taskName(part.task) : "best kernel";
      const cost = record ? weight * rankedSeconds(record) : 0;
      const earlier = record && record.job_id !== job.id ? rankedSeconds(record) : Infinity;
      return [{ index, part, record, weight, name, cost, earlier, ...trials.of(part) }];
    }).sort((a, b) => b.cost - a.cost);
    this.isModel = Boolean(this.tasks[0].part.task);
    this.cost = this.sum((task) => task.cost);
    this.span = { first: Infinity, last: -Infinity };
    for (const task of this.tasks) {
      for (const { time } of task.trials) {
        this.span.first = Math.min(this.span.first, time);
        this.span.last = Math.max(this.span.last, time);
      }
    }
    if (this.span.first === Infinity) this.span = { first: 0, last: 0 };
    // Ranked times are right in their ratios. This makes the best's the time that was measured.
    // A model's estimate is a sum of ranked times as they are.
    this.scale = this.isModel || !(this.cost > 0) ? 1 : this.tasks[0].record.seconds / this.cost;
  }

  sum(term) {
    return this.tasks.reduce((total, task) => total + term(task), 0);
  }
}

function speedTiles(work) {
  const { job, tasks, isModel } = work;
  const timed = tasks.filter((task) => task.record);
  const measures = job.kind === "JOB_KIND_MEASURE";
  const title = isModel ? "Estimated time" : measures ? "Time" : "Best time";
  if (timed.length === 0) return [tile(title, "–", "no timed kernel")];
  const seconds = work.cost * work.scale;
  let note = tasks[0].earlier < Infinity ? "a call; found by another job" : "a call";
  if (isModel) note = `a run, in ${timed.length} of ${countText(tasks.length, "task")}`;
  const operations = work.sum((task) => (task.record ? task.weight * task.record.operations : 0));
  const place = isModel ? null : roofline(tasks[0].record);
  // After earlier jobs, this one's first trial is an arbitrary schedule and no baseline.
  const firsts = timed.map(({ part, trials }) =>
    part.earlier_trials === 0 && trials.find((trial) => trial.seconds > 0));
  const first = firsts.every(Boolean)
    && work.scale * timed.reduce((sum, task, i) => sum + task.weight * firsts[i].seconds, 0);
  return [
    tile(title, secondsText(seconds), note),
    operations > 0 && tile("Rate", rateText(operations / seconds),
      place && `${percentText(place.share)} of the ${place.bound} limit`),
    first && !measures && tile("Gain", `${(first / seconds).toFixed(2)}×`,
      `from ${secondsText(first)} at first`),
  ];
}

function effortTiles(work) {
  const { job, tasks } = work;
  const failed = work.sum(({ part }) => part.failures.reduce((n, kind) => n + kind.count, 0));
  const earlier = work.sum(({ part }) => part.earlier_trials);
  const notes = [
    job.trials > 0 && !hasEnded(job) && `of ${numberText(job.trials)}`,
    `${failed > 0 ? numberText(failed) : "none"} failed`,
    earlier > 0 && `after ${numberText(earlier)} earlier`,
  ];
  const elapsed = Math.max(...tasks.map(({ part }) => part.elapsed_seconds));
  const reasons = new Set(tasks.map(({ part }) => part.end_reason));
  const budget = job.time_seconds > 0 && `of ${clockText(job.time_seconds)}`;
  return [
    tile("Trials", numberText(work.sum(({ part }) => part.trials_done)),
      notes.filter(Boolean).join(", ")),
    tile("Tuning time", clockText(elapsed), (reasons.size === 1 && [...reasons][0]) || budget),
  ];
}

function failureList({ name, count, messages }) {
  const shown = messages.slice(0, MESSAGES_SHOWN);
  const rest = count - shown.reduce((n, [, times]) => n + times, 0);
  return element("div.failure",
    element("h3",
      element("span.bad", name), element("span.muted", ` · ${countText(count, "trial")}`)),
    ...shown.map(([text, times]) => element("div.message",
      element("span.muted", `${numberText(times)} ×`), element("pre", text || "(no message)"))),
    rest > 0 && element("p.muted", `and ${numberText(rest)} more; hone records lists them all`));
}

class JobView {
  constructor(parent) {
    this.heading = new Slot("div");
    this.tiles = new Slot("dl.tiles");
    this.bestTime = new ChartCard("best-time", { half: true });
    this.roofline = new ChartCard("roofline", { half: true });
    this.tasks = new Card("tasks", { content: "div.scroll" });
    this.points = new ChartCard("trials");
    this.schedule = new Card("schedule", { half: true, content: "div.scroll" });
    this.failures = new Card("failures", { half: true, content: "div.scroll" });
    const parts = [this.heading, this.tiles, this.bestTime, this.roofline, this.tasks, this.points,
      this.schedule, this.failures];
    parent.replaceChildren(...parts.map((part) => part.element));
    this.chosen = { target: null, task: null };
  }

  show(job, trials) {
    Object.assign(this, { job, trials });
    this.redraw();
  }

  close() {
    for (const card of [this.bestTime, this.roofline, this.points]) card.chart.clear();
  }

  choose(choice) {
    Object.assign(this.chosen, choice);
    this.redraw();
  }

  redraw() {
    const targets = [...new Set(this.job.progress.map((part) => part.target))];
    const target = targets.includes(this.chosen.target) ? this.chosen.target : targets[0];
    const work = new TargetWork(this.job, this.trials, target);
    const task = work.tasks.find(({ index }) => index === this.chosen.task) || work.tasks[0];
    const of = work.isModel ? ` of ${task.name}` : "";
    document.title = `${this.job.workload} · hone`;
    this.showHeading(targets, target);
    this.tiles.show(...speedTiles(work), ...effortTiles(work));
    this.showBestTime(work);
    this.showRoofline(work, task, of);
    this.showTasks(work, task);
    this.points.draw(`Every trial${of}`,
      "Time of a call against tuning time. Drag to zoom, and double-click to go back.",
      trialsPlot(`Trials${of} on ${target}`, task.trials, work.span, work.scale), "No trials");
    this.showSchedule(task.record, of);
    this.showFailures(work);
  }

  showHeading(targets, chosen) {
    const { job } = this;
    const facts = [`job ${job.id}`, job.owner, dateText(job.create_time)];
    if (targets.length === 1) facts.push(chosen);
    const missing = new Set(job.progress.map((part) => part.waiting_for).filter(Boolean));
    this.heading.show(
      element("h1", job.workload, stateBadge(job)),
      element("p.muted", facts.filter(Boolean).join(" · ")),
      targets.length > 1 && element("nav", ...targets.map((target) =>
        button(target, target === chosen, () => this.choose({ target })))),
      job.error && job.error.message && element("p.notice.bad", job.error.message),
      ...(hasEnded(job) ? [] : [...missing]).map((worker) =>
        element("p.notice.warn", `Waiting for ${worker}`)));
  }

  showBestTime({ tasks, span, scale, target, isModel }) {
    const title = isModel ? "Estimated time of the model" : "Best time";
    const caption = isModel
      ? "The sum of its tasks' fastest trials, against tuning time."
      : "The fastest trial against tuning time, corrected for the machine's drift.";
    const steps = fastestSoFar(tasks, span.first);
    const plot = bestTimePlot(`${title} on ${target}`, steps, span, scale);
    this.bestTime.draw(title, caption, plot, "No timed trials");
  }

  showRoofline({ tasks, target }, chosen, of) {
    const place = ({ record, name }) => roofline(record) && { ...roofline(record), name };
    const others = tasks.filter((task) => task !== chosen).map(place).filter(Boolean);
    let ifEmpty = "No timed kernel";
    if (chosen.record) {
      ifEmpty = chosen.record.limits ? "It does no arithmetic" : "No limits were measured with it";
    }
    this.roofline.draw(`Roofline${of}`,
      "Rate against operations a byte, under the device's measured f32 limits.",
      rooflinePlot(`Roofline${of} on ${target}`, place(chosen), others), ifEmpty);
  }

  showTasks({ tasks, cost, isModel }, chosen) {
    this.tasks.element.hidden = !isModel;
    if (!isModel) return;
    const name = ({ name: text, index, part }) => {
      const chooser = button(text, index === chosen.index, () => this.choose({ task: index }));
      return twoLines(Object.assign(chooser, { value: index, title: part.task.names.join("\n") }),
        part.task.shapes);
    };
    const bar = (task) => {
      const filled = element("div");
      filled.style.width = `${(100 * task.cost) / tasks[0].cost}%`;
      return element("div.bar", filled);
    };
    const timed = (cell) => (task) => (task.cost > 0 ? cell(task) : "–");
    const columns = [
      ["Task", "text", name],
      ["Calls", "number", (task) => numberText(task.weight)],
      ["A call", "number", timed((task) => secondsText(task.cost / task.weight))],
      ["Rate", "number", timed(({ record }) => rateText(record.operations / record.seconds))],
      ["Trials", "number", (task) => numberText(task.part.trials_done)],
      ["In all", "number", timed((task) => secondsText(task.cost))],
      ["Share", "number", timed((task) => percentText(task.cost / cost))],
      ["", "short", timed(bar)],
    ];
    this.tasks.show("Time by task", "Choose a task to see its roofline, trials and schedule.",
      table(columns, tasks, (task) => task === chosen));
  }

  showSchedule(record, of) {
    const title = `${this.job.kind === "JOB_KIND_MEASURE" ? "Schedule" : "Best schedule"}${of}`;
    if (!record || !record.schedule) {
      this.schedule.show(title, "", element("p.empty", "None"));
      return;
    }
    const checked = record.confirmed ? "confirmed" : "timed";
    this.schedule.show(title, `Record ${record.id}, ${checked} by ${record.runner}.`,
      element("pre", record.schedule.trim()));
  }

  showFailures({ tasks, isModel }) {
    const kinds = failuresByKind([...new Set(tasks.map((task) => task.failures))]);
    this.failures.show("Failures", isModel ? "By kind, over all tasks." : "By kind.",
      ...kinds.map(failureList), kinds.length === 0 && element("p.empty", "No trial failed"));
  }
}
