// A job's trials, and what follows from them.

/* exported Trials, failuresByKind, fastestSoFar */

// Holds all that the views of one job have brought so far.
class Trials {
  constructor() {
    this.series = new Map();
  }

  // Returns the series of one of the job's `progress`. A trial is {time, seconds, failure}: when it
  // was stored, in seconds since 1970; its ranked time, or 0; and its kind of failure, or "".
  of({ workload_key: key, target }) {
    const name = `${key} ${target}`;
    if (!this.series.has(name)) this.series.set(name, { trials: [], failures: [] });
    return this.series.get(name);
  }

  add(view) {
    for (const brought of view.series) {
      const { trials, failures } = this.of(brought);
      const first = trials.length;
      let ms = 0;
      brought.gaps_ms.forEach((gap, i) => {
        ms += gap;
        trials.push({ time: ms / 1e3, seconds: brought.microseconds[i] / 1e6, failure: "" });
      });
      for (const { name, trials: places, messages } of brought.failures) {
        for (const place of places) trials[first + place].failure = name;
        failures.push({ name, count: places.length, messages });
      }
    }
  }
}

// Merges the `failures` of some series into [{name, count, messages: [[text, count]]}], with the
// commonest first.
function failuresByKind(lists) {
  const kinds = new Map();
  for (const { name, count, messages } of lists.flat()) {
    if (!kinds.has(name)) kinds.set(name, { name, count: 0, messages: new Map() });
    const kind = kinds.get(name);
    kind.count += count;
    for (const message of messages) {
      kind.messages.set(message.text, (kind.messages.get(message.text) || 0) + message.count);
    }
  }
  return [...kinds.values()]
    .map((kind) => ({ ...kind, messages: [...kind.messages].sort((a, b) => b[1] - a[1]) }))
    .sort((a, b) => b.count - a.count);
}

// Returns [[time, seconds]] for each fall of the time of a run of `tasks`, starting once each has a
// time. A task's line goes down to its shown record and no further, since a trial that seemed
// faster still was not confirmed. So the last point is the job's total.
function fastestSoFar(tasks, span, scale) {
  const gains = [];
  tasks.filter(({ record }) => record).forEach(({ trials, calls, record, isEarlier }, task) => {
    let fastest = Infinity;
    const fallTo = (time, seconds) => {
      if (seconds >= fastest) return;
      fastest = seconds;
      gains.push({ time, task, cost: calls * seconds });
    };
    const least = record.shown_seconds;
    if (isEarlier) fallTo(span.first, least);
    for (const { time, seconds } of trials) {
      if (seconds > 0) fallTo(time, Math.max(scale * seconds, least));
    }
    fallTo(span.last, least);
  });
  const timed = new Set(gains.map((gain) => gain.task)).size;
  const costs = new Map();
  const steps = [];
  let sum = 0;
  for (const { time, task, cost } of gains.sort((a, b) => a.time - b.time)) {
    sum += cost - (costs.get(task) || 0);
    costs.set(task, cost);
    if (costs.size === timed) steps.push([time, sum]);
  }
  return steps;
}
