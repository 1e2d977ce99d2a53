// Which knobs matter, and how time varies with each.

/* global element, table, numberText, percentText, secondsText */
/* exported bar, knobPanel */

function bar(share) {
  const filled = element("div");
  filled.style.width = `${100 * share}%`;
  return element("div.bar", filled);
}

// `scale` puts a ranked time on the scale of the shown record.
function knobPanel({ knob, share, values }, scale) {
  const slowest = Math.max(...values.map((value) => value.slowdown));
  const timed = (cell) => (value) => (value.slowdown > 0 ? cell(value) : "–");
  const trials = ({ trials: all, failures }) =>
    numberText(all) + (failures > 0 ? `, ${numberText(failures)} failed` : "");
  const columns = [
    ["Value", "number", ({ value }) => value],
    ["Time", "number", timed(({ slowdown }) => `${slowdown.toFixed(2)}×`)],
    ["", "short", timed(({ slowdown }) => bar(slowdown / slowest))],
    ["Fastest", "number", timed(({ least_seconds: least }) => secondsText(least * scale))],
    ["Trials", "number", trials],
  ];
  return element("div.knob",
    element("h3", knob, element("span.muted", ` · explains ${percentText(share)}`)),
    element("div.scroll", table(columns, values)));
}
