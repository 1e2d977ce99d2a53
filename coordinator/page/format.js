// Numbers, times and states as people read them.

/* global badge */
/* exported numberText, countText, percentText, secondsText, clockText, rateText, dateText,
   shortTarget, stateBadge, hasEnded */

function numberText(number) {
  return number.toLocaleString("en-US", { maximumSignificantDigits: number < 1000 ? 3 : 21 });
}

function countText(count, noun) {
  return `${numberText(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function percentText(share) {
  return `${(100 * share).toFixed(share < 0.095 ? 1 : 0)}%`;
}

// Uses the largest of `units`, a list of [size, name], that leaves at least 1.
function scaledText(value, units) {
  const [size, name] = units.find(([s]) => value >= 0.9995 * s) || units[units.length - 1];
  return `${Number((value / size).toPrecision(3))} ${name}`;
}

// Formats the time of a call.
function secondsText(seconds) {
  return scaledText(seconds, [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]]);
}

// Formats the time spent tuning.
function clockText(seconds) {
  if (seconds < 60) return `${numberText(seconds)} s`;
  const whole = Math.round(seconds);
  const [count, unit, rest, restUnit] = whole < 3600
    ? [Math.floor(whole / 60), "min", whole % 60, "s"]
    : [Math.floor(whole / 3600), "h", Math.floor(whole / 60) % 60, "min"];
  return rest === 0 ? `${count} ${unit}` : `${count} ${unit} ${rest} ${restUnit}`;
}

function rateText(perSecond, unit = "FLOP") {
  return scaledText(perSecond, [[1e12, `T${unit}/s`], [1e9, `G${unit}/s`], [1e6, `M${unit}/s`]]);
}

function dateText(timestamp) {
  return new Date(timestamp).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}

function shortTarget(target) {
  return target.replace(/:features=[^:]*/, "");
}

function stateBadge(job) {
  const state = job.state.replace("JOB_STATE_", "").toLowerCase();
  return badge(state, { running: "busy", done: "good", failed: "bad" }[state] || "muted");
}

function hasEnded(job) {
  return job.state !== "JOB_STATE_QUEUED" && job.state !== "JOB_STATE_RUNNING";
}
