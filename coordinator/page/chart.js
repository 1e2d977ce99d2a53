// The one kind of chart that the page has, over dygraphs. That library writes labels as markup, so
// it is given none but numbers; names go into the legend, which is made here.

/* global Dygraph, element, Slot */
/* exported Chart, logTicks, clockTicks */

Dygraph.PLUGINS = Dygraph.PLUGINS.filter((plugin) => plugin !== Dygraph.Plugins.Legend);

function themeColor(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

function multiples(step, low, high) {
  const values = [];
  for (let i = Math.ceil(low / step); i * step <= high; i++) values.push(i * step || 0);
  return values;
}

// The least of 1, 2 or 5 times a power of ten that is at least `step`.
function roundStep(step) {
  const power = 10 ** Math.floor(Math.log10(step));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= step);
}

// About `most` round values for a logarithmic axis.
function logTicks(low, high, most) {
  if (high / low < 3) return multiples(roundStep((high - low) / most), low, high);
  const decades = Math.log10(high / low);
  const choices = [[1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1, 3]];
  const factors = choices.find((list) => list.length * decades <= most) || [1];
  return multiples(Math.ceil(decades / most), Math.log10(low) - 1, Math.log10(high))
    .flatMap((exponent) => factors.map((factor) => factor * 10 ** exponent))
    .filter((value) => value >= low && value <= high);
}

// The same for an axis of seconds.
function clockTicks(low, high, most) {
  const least = (high - low) / most;
  const step = [15, 30, 60, 120, 300, 600, 900, 1800, 3600].find((s) => s >= least);
  if (least <= 10) return multiples(roundStep(least), Math.max(low, 0), high);
  return multiples(step || 3600 * roundStep(least / 3600), Math.max(low, 0), high);
}

function axisOptions({ ticks, text }, pixelsPerTick) {
  return {
    logscale: ticks === logTicks,
    ticker: (low, high, pixels) => (high > low && pixels > 0
      ? ticks(low, high, pixels / pixelsPerTick).map((v) => ({ v, label: text(v) }))
      : []),
  };
}

// A crowd is drawn as small squares, which take a tenth of the time of discs.
function pointPainter(count, radius) {
  if (count > 3000) {
    const side = count > 20000 ? 1.25 : 2;
    return (graph, name, context, x, y, color) => {
      context.fillStyle = color;
      context.fillRect(x - side / 2, y - side / 2, side, side);
    };
  }
  return (graph, name, context, x, y, color) =>
    Dygraph.Circles.DEFAULT(graph, name, context, x, y, color, radius);
}

// Dragging zooms, and a double click goes back.
class Chart {
  constructor() {
    this.plot = element("div.plot");
    this.plot.setAttribute("role", "img");
    this.legend = new Slot("div.legend");
    this.readout = element("output");
    this.element = element("div", this.plot, this.legend.element);
    this.plot.addEventListener("dblclick", () => {
      this.clear();
      this.draw(this.drawn);
    });
    this.clear();
  }

  // The chart must be in the document.
  //   subject   what it shows, in words; a new one ends a zoom
  //   x, y      {ticks, text}: logTicks or clockTicks, and a label's text
  //             y also has a `range`, [low, high], and may have a `width` for its labels
  //   series    [{name, color, radius, step}]: points of `radius`, or without it a line
  //   rows      [[x, a value or null for each series]], in the order of x
  //   describe  the text for a row that is pointed at
  draw(drawn) {
    this.drawn = drawn;
    const { subject, x, y, series, rows, describe } = drawn;
    const counts = series.map((_, i) => rows.reduce((n, row) => n + (row[i + 1] !== null), 0));
    if (subject !== this.plot.getAttribute("aria-label")) this.clear();
    this.plot.setAttribute("aria-label", subject);
    this.showLegend(series.filter((_, i) => counts[i] > 0));
    const options = {
      file: rows,
      labels: ["x", ...series.map((_, i) => `s${i}`)],
      series: Object.fromEntries(series.map(({ color, radius, step }, i) => [`s${i}`, {
        color: themeColor(color),
        strokeWidth: radius ? 0 : 2,
        stepPlot: Boolean(step),
        drawPoints: Boolean(radius),
        drawPointCallback: pointPainter(counts[i], radius || 3),
      }])),
      axes: {
        x: { ...axisOptions(x, 85), axisLabelWidth: 84 },
        y: { ...axisOptions(y, 32), axisLabelWidth: y.width || 58, valueRange: y.range },
      },
      connectSeparatedPoints: true,
      xRangePad: x.ticks === logTicks ? 0 : 8,
      rightGap: 20,
      gridLineColor: themeColor("line"),
      gridLineWidth: 1,
      axisLineColor: themeColor("line"),
      highlightCircleSize: 4,
      highlightSeriesOpts: {},
      highlightSeriesBackgroundAlpha: 1,
      highlightCallback: (event, at, points, row) => this.readout.replaceChildren(describe(row)),
      zoomCallback: () => { this.zoomed = true; },
      unhighlightCallback: () => this.readout.replaceChildren(),
    };
    if (this.graph) {
      if (this.zoomed) options.axes.y.valueRange = this.graph.yAxisRange();
      this.graph.updateOptions(options);
    } else {
      this.graph = new Dygraph(this.plot, rows, options);
    }
  }

  showLegend(series) {
    const entries = series.map(({ name, color, radius }) => {
      const key = element(radius ? "span.key" : "span.key.line");
      key.style.background = `var(--${color})`;
      return element("span", key, name);
    });
    this.legend.show(...entries, this.readout);
  }

  // Lets go of the library's listeners.
  clear() {
    if (this.graph) this.graph.destroy();
    this.graph = null;
    this.zoomed = false;
  }
}
