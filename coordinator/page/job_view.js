// One job: a report, and a page of the dashboard.

/* global element, button, table, twoLines, Slot, Card, Chart, numberText, countText, percentText,
   secondsText, clockText, rateText, dateText, stateBadge, hasEnded, shortTarget,
   failuresByKind, fastestSoFar, bestTimePlot, trialsPlot, roofline, rooflinePlot, bar,
   knobPanel */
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
  constructor(job, trials, totals) {
    Object.assign(this, { job, totals, target: totals.target, isModel: totals.of_model });
    this.tasks = job.progress.flatMap((part, index) => {
      if (part.target !== totals.target) return [];
      const record = part.shown;
      const calls = part.task ? part.task.weight : 1;
      const name = part.task ? taskName(part.task) : "best kernel";
      const cost = record ? calls * record.shown_seconds : 0;
      const isEarlier = Boolean(record) && record.job_id !== job.id;
      return [{ index, part, record, calls, name, cost, isEarlier, ...trials.of(part) }];
    }).sort((a, b) => b.cost - a.cost);
    this.span = { first: Infinity, last: -Infinity };
    for (const task of this.tasks) {
      for (const { time } of task.trials) {
        this.span.first = Math.min(this.span.first, time);
        this.span.last = Math.max(this.span.last, time);
      }
    }
    if (this.span.first === Infinity) this.span = { first: 0, last: 0 };
    // Trials come with their ranked times. This puts them on the scale of the shown record.
    const { record } = this.tasks[0];
    this.scale = record ? record.shown_seconds / (record.ranked_seconds || record.seconds) : 1;
  }
}

function speedTiles({ job, totals, tasks, isModel }) {
  const measures = job.kind === "JOB_KIND_MEASURE";
  const title = isModel ? "Estimated time" : measures ? "Time" : "Best time";
  if (totals.timed_tasks === 0) return [tile(title, "–", "no timed kernel")];
  let note = tasks[0].isEarlier ? "a call; found by another job" : "a call";
  if (isModel) note = `a run, in ${totals.timed_tasks} of ${countText(totals.tasks, "task")}`;
  const place = isModel ? null : roofline(tasks[0].record);
  const { generated } = tasks[0].part;
  return [
    tile(title, secondsText(totals.seconds), note),
    totals.operations > 0 && tile("Rate", rateText(totals.operations / totals.seconds),
      place && `${percentText(place.share)} of the ${place.bound} limit`),
    totals.gain > 0 && tile("Gain", `${totals.gain.toFixed(2)}×`,
      `over the first trial${totals.gain_disturbed ? "; disturbed" : ""}`),
    generated && generated.ratio > 0 && tile("hone's own",
      secondsText(generated.ratio * totals.seconds),
      `for the same formula, ${generated.id ? "tuned" : "untuned"}`),
  ];
}

function effortTiles({ job, totals }) {
  const failed = totals.failures.reduce((n, kind) => n + kind.count, 0);
  const notes = [
    job.trials > 0 && !hasEnded(job) && `of ${numberText(job.trials)}`,
    `${failed > 0 ? numberText(failed) : "none"} failed`,
    totals.disturbed_trials > 0 && `${numberText(totals.disturbed_trials)} disturbed`,
    totals.earlier_trials > 0 && `after ${numberText(totals.earlier_trials)} earlier`,
  ];
  const budget = job.time_seconds > 0 && `of ${clockText(job.time_seconds)}`;
  return [
    tile("Trials", numberText(totals.trials_done), notes.filter(Boolean).join(", ")),
    tile("Tuning time", clockText(totals.elapsed_seconds), totals.end_reason || budget),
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
    this.range = new Card("range");
    this.knobs = new Card("knobs", { content: "div.knobs" });
    this.schedule = new Card("schedule", { half: true, content: "div.scroll" });
    this.failures = new Card("failures", { half: true, content: "div.scroll" });
    const parts = [this.heading, this.tiles, this.bestTime, this.roofline, this.tasks, this.points,
      this.range, this.knobs, this.schedule, this.failures];
    parent.replaceChildren(...parts.map((part) => part.element));
    this.chosen = { target: null, task: null };
  }

  show({ job, knobs }, trials) {
    Object.assign(this, { job, trials, effects: knobs });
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
    const { totals } = this.job;
    const chosen = totals.find((sum) => sum.target === this.chosen.target) || totals[0];
    const work = new TargetWork(this.job, this.trials, chosen);
    const { target } = work;
    const task = work.tasks.find(({ index }) => index === this.chosen.task) || work.tasks[0];
    const of = work.isModel ? ` of ${task.name}` : "";
    document.title = `${this.job.workload} · hone`;
    this.showHeading(totals.map((sum) => sum.target), target);
    this.tiles.show(...speedTiles(work), ...effortTiles(work));
    this.showBestTime(work);
    this.showRoofline(work, task, of);
    this.showTasks(work, task);
    this.points.draw(`Every trial${of}`,
      "Time of a call against tuning time. Drag to zoom, and double-click to go back.",
      trialsPlot(`Trials${of} on ${target}`, task.trials, work.span, work.scale), "No trials");
    this.showPoints((task.record && task.record.points) || [], of);
    this.showKnobs(this.effects[target] || [], work.scale);
    this.showSchedule(task.record, of);
    this.showFailures(work);
  }

  showHeading(targets, chosen) {
    const { job } = this;
    const facts = [`job ${job.id}`, job.owner, dateText(job.create_time)];
    if (targets.length === 1) facts.push(shortTarget(chosen));
    const missing = new Set(job.totals.map((sum) => sum.waiting_for).filter(Boolean));
    this.heading.show(
      element("h1", job.workload, stateBadge(job)),
      element("p.muted", facts.filter(Boolean).join(" · ")),
      targets.length > 1 && element("nav", ...targets.map((target) => Object.assign(
        button(shortTarget(target), target === chosen, () => this.choose({ target })),
        { title: target, ariaLabel: target }))),
      job.error && job.error.message && element("p.notice.bad", job.error.message),
      ...(hasEnded(job) ? [] : [...missing]).map((worker) =>
        element("p.notice.warn", `Waiting for ${worker}`)));
  }

  showBestTime({ tasks, span, scale, target, isModel }) {
    const title = isModel ? "Estimated time of the model" : "Best time";
    const caption = isModel
      ? "The sum of its tasks' fastest trials, against tuning time."
      : "The fastest trial against tuning time, corrected for the machine's drift.";
    const steps = fastestSoFar(tasks, span, scale);
    const plot = bestTimePlot(`${title} on ${target}`, steps, span);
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

  showTasks({ tasks, totals, isModel }, chosen) {
    this.tasks.element.hidden = !isModel;
    if (!isModel) return;
    const name = ({ name: text, index, part }) => {
      const chooser = button(text, index === chosen.index, () => this.choose({ task: index }));
      return twoLines(Object.assign(chooser, { value: index, title: part.task.names.join("\n") }),
        part.task.shapes);
    };
    const timed = (cell) => (task) => (task.cost > 0 ? cell(task) : "–");
    const columns = [
      ["Task", "text", name],
      ["Calls", "number", (task) => numberText(task.calls)],
      ["A call", "number", timed(({ record }) => secondsText(record.shown_seconds))],
      ["Rate", "number", timed(({ record }) => rateText(record.operations / record.shown_seconds))],
      ["Trials", "number", (task) => numberText(task.part.trials_done)],
      ["In all", "number", timed((task) => secondsText(task.cost))],
      ["Share", "number", timed((task) => percentText(task.cost / totals.seconds))],
      ["", "short", timed((task) => bar(task.cost / tasks[0].cost))],
    ];
    this.tasks.show("Time by task", "Choose a task to see its roofline, trials and schedule.",
      table(columns, tasks, (task) => task === chosen));
  }

  showPoints(points, of) {
    this.range.element.hidden = points.length === 0;
    const columns = [
      ["Sizes", "text", ({ point }) => point],
      ["A call", "number", ({ seconds }) => secondsText(seconds)],
      ["Rate", "number", ({ operations, seconds }) => rateText(operations / seconds)],
    ];
    this.range.show(`Across the range${of}`, "The best kernel, at each point where it was timed.",
      table(columns, [...points].sort((a, b) => a.operations - b.operations)));
  }

  showKnobs(effects, scale) {
    this.knobs.element.hidden = effects.length === 0;
    this.knobs.show("Knobs",
      "Each knob's share of the variation in time, and the time at each value over that at its " +
      "best one, with the other knobs held still.",
      ...effects.map((effect) => knobPanel(effect, scale)));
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
