// What each of a job's charts shows. Each function returns the argument of Chart.draw, or null if
// there is nothing to draw.

/* global logTicks, clockTicks, numberText, percentText, secondsText, clockText, rateText */
/* exported bestTimePlot, trialsPlot, roofline, rooflinePlot */

const TUNING_TIME_AXIS = { ticks: clockTicks, text: clockText };

// The least and the greatest of `values`, with a margin on a logarithmic axis.
function logRange(values) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  const margin = Math.max((high / low) ** 0.06, 1.03);
  return [low / margin, high * margin];
}

// `steps` is from fastestSoFar. `span` is the times of the first and the last trial.
function bestTimePlot(subject, steps, span) {
  if (steps.length === 0) return null;
  const rows = steps.map(([time, sum]) => [time - span.first, sum, sum]);
  rows.push([Math.max(span.last - span.first, 1e-3), rows[rows.length - 1][1], null]);
  return {
    subject,
    x: TUNING_TIME_AXIS,
    y: { ticks: logTicks, text: secondsText, range: logRange(rows.map((row) => row[1])) },
    series: [
      { name: "fastest so far", color: "accent", step: true },
      { name: "a gain", color: "accent", radius: 2.5 },
    ],
    rows: [[0, null, null], ...rows],
    describe: (i) => `${secondsText(rows[i - 1][1])} after ${clockText(rows[i - 1][0])}`,
  };
}

// A failure has no time, so failures lie in a row above the slowest trial.
function trialsPlot(subject, trials, span, scale) {
  if (trials.length === 0) return null;
  const times = trials.filter((trial) => trial.seconds > 0).map((trial) => trial.seconds * scale);
  const [low, high] = logRange(times.length > 0 ? times : [1]);
  const top = trials.length > times.length ? high * (high / low) ** 0.06 : high;
  const ordered = [...trials].sort((a, b) => a.time - b.time);
  const rows = ordered.map(({ time, seconds }) => (seconds > 0
    ? [time - span.first, seconds * scale, null]
    : [time - span.first, null, Math.sqrt(high * top)]));
  return {
    subject,
    x: TUNING_TIME_AXIS,
    y: { ticks: logTicks, text: times.length > 0 ? secondsText : () => "", range: [low, top] },
    series: [
      { name: `${numberText(times.length)} timed`, color: "point", radius: 2.5 },
      { name: `${numberText(trials.length - times.length)} failed`, color: "bad", radius: 2.5 },
    ],
    // An axis needs a length, even if all trials were stored at once.
    rows: [...rows, [Math.max(span.last - span.first, 1e-3), null, null]],
    describe: (i) => `trial ${numberText(i + 1)}, after ${clockText(rows[i][0])}: `
      + (ordered[i].failure || secondsText(rows[i][1])),
  };
}

// Where a record lies under its device's limits, or null if those were not measured or it does no
// arithmetic.
function roofline(record) {
  if (!record || !record.limits) return null;
  const { operations_per_second: peak, bytes_per_second: bandwidth, bytes } = record.limits;
  if (![peak, bandwidth, bytes, record.operations, record.seconds].every((n) => n > 0)) return null;
  const intensity = record.operations / bytes;
  const rate = record.operations / record.seconds;
  const share = rate / Math.min(peak, bandwidth * intensity);
  const bound = bandwidth * intensity < peak ? "memory" : "compute";
  return { peak, bandwidth, intensity, rate, share, bound };
}

// `chosen` and `others` are results of roofline, each with a `name`. The roof is `chosen`'s.
function rooflinePlot(subject, chosen, others) {
  if (!chosen) return null;
  const { peak, bandwidth } = chosen;
  const roof = (intensity) => Math.min(peak, bandwidth * intensity);
  const kernels = [...others, chosen];
  const ridge = peak / bandwidth;
  const [left, right] = logRange([ridge, ...kernels.map((kernel) => kernel.intensity)]);
  const marks = [
    ...[left / 4, ridge, right * 4].map((x) => ({ row: [x, roof(x), null, null] })),
    ...others.map((kernel) => ({ kernel, row: [kernel.intensity, null, kernel.rate, null] })),
    { kernel: chosen, row: [chosen.intensity, null, null, chosen.rate] },
  ].sort((a, b) => a.row[0] - b.row[0]);
  const range = logRange([roof(left / 4), peak * 1.2, ...kernels.map((kernel) => kernel.rate)]);
  return {
    subject,
    x: { ticks: logTicks, text: (intensity) => `${numberText(intensity)} FLOP/B` },
    y: { ticks: logTicks, text: (rate) => rateText(rate), range, width: 88 },
    series: [
      { name: `limits: ${rateText(bandwidth, "B")}, ${rateText(peak)}`, color: "muted" },
      { name: "other tasks", color: "point", radius: 3.5 },
      { name: others.length > 0 ? "chosen task" : "best kernel", color: "accent", radius: 5 },
    ],
    rows: marks.map((mark) => mark.row),
    describe: (i) => {
      const { kernel, row } = marks[i];
      if (!kernel) return `${rateText(row[1])} at ${numberText(row[0])} FLOP/B`;
      return `${kernel.name}: ${rateText(kernel.rate)}, ${percentText(kernel.share)} of its limit`;
    },
  };
}
