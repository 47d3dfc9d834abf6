// Axes and shapes of the time charts. All charts share a time axis, and a cursor that follows the slider.

const LEFT_MARGIN_PX = 62;
const RIGHT_MARGIN_PX = 6;
const TIME_AXIS_HEIGHT_PX = 18;
const HATCH_FILL = "url(#hatch)";
const DAY_S = 86400;
const TICK_INTERVALS_S = [10, 60, 300, 600, 1800, 3600].concat(
  [1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 7, 14].map((dayCount) => dayCount * DAY_S),
);

/** Return the indices of all steps. */
function listSteps() {
  return [...pageData.times.keys()];
}

/** Return the width in pixels of a chart's plot area. */
function getPlotWidth() {
  return Math.max(viewState.width, 200) - LEFT_MARGIN_PX - RIGHT_MARGIN_PX;
}

/** Convert `position`, in steps, to an x coordinate. Step n covers the positions from n to n + 1. */
function projectStep(position) {
  return +(LEFT_MARGIN_PX + (position * getPlotWidth()) / pageData.times.length).toFixed(1);
}

/** Return the `position`, in steps, and the `text` of each tick on the time axis. */
function computeTimeTicks() {
  const { localTimes, strideSeconds } = pageData;
  const spanSeconds = localTimes.length * strideSeconds;
  const maxTickCount = Math.max(getPlotWidth() / 75, 2);
  // Undefined if the span is so long that the ticks are months apart.
  const intervalSeconds = TICK_INTERVALS_S.find((seconds) => spanSeconds / seconds <= maxTickCount);
  const intervalMonths = Math.ceil(spanSeconds / (30 * DAY_S) / maxTickCount);
  const getIntervalIndex = (time) => {
    if (intervalSeconds) return Math.floor(time / intervalSeconds);
    const date = new Date(time * 1000);
    return Math.floor((date.getUTCFullYear() * 12 + date.getUTCMonth()) / intervalMonths);
  };
  const formatTick = (time) => {
    const [, day, month, year, timeOfDay] = new Date(time * 1000).toUTCString().split(" ");
    if (!intervalSeconds) return `${month} ${year}`;
    return time % DAY_S ? timeOfDay.slice(0, intervalSeconds < 60 ? 8 : 5) : `${+day} ${month}`;
  };
  return listSteps()
    .filter(
      (step) =>
        getIntervalIndex(localTimes[step]) >
        getIntervalIndex(localTimes[step - 1] ?? localTimes[0] - strideSeconds),
    )
    .map((step) => {
      const time = intervalSeconds ? getIntervalIndex(localTimes[step]) * intervalSeconds : localTimes[step];
      return { position: step + 1 - (localTimes[step] - time) / strideSeconds, text: formatTick(time) };
    });
}

/**
 * Create a chart of `height` pixels that shows `title` and `shapes`.
 * Each of `axisLabels` has a `y`, a `text` and, unless `hasGridLine` is false, a grid line.
 */
function createChart(title, height, axisLabels, ...shapes) {
  const right = LEFT_MARGIN_PX + getPlotWidth();
  const stepCount = pageData.times.length;
  const handleClick = (event) => {
    const x = event.clientX - event.currentTarget.getBoundingClientRect().left;
    selectStep(clampValue(Math.floor(((x - LEFT_MARGIN_PX) / getPlotWidth()) * stepCount), 0, stepCount - 1));
  };
  return createHtml(
    "figure",
    {},
    createHtml("figcaption", {}, title),
    createSvg(
      "svg",
      { height: height + TIME_AXIS_HEIGHT_PX, role: "img", "aria-label": title, onclick: handleClick },
      shapes.flat(2),
      axisLabels.flatMap(({ y, text, hasGridLine = true }) => [
        hasGridLine && createSvg("path", { class: "grid", d: `M${LEFT_MARGIN_PX} ${y}H${right}` }),
        createSvg("text", { x: LEFT_MARGIN_PX - 5, y: Math.max(y + 4, 9), "text-anchor": "end" }, text),
      ]),
      computeTimeTicks().flatMap(({ position, text }) => {
        const x = projectStep(position);
        return [
          createSvg("path", { class: "grid", d: `M${x} 0V${height + 3}` }),
          x < right - 18 && createSvg("text", { x, y: height + 14, "text-anchor": "middle" }, text),
        ];
      }),
      createSvg("path", { class: "cursor", d: `M0 0V${height}` }),
    ),
  );
}

/** Fit an axis of `height` pixels to the non-null `values`, covering at least `minSpan`. */
function computeValueAxis(values, height, minSpan) {
  const presentValues = values.filter((value) => value !== null);
  const min = presentValues.reduce((result, value) => Math.min(result, value), presentValues[0] ?? 0);
  const max = presentValues.reduce((result, value) => Math.max(result, value), min + minSpan);
  const projectValue = (value) => +(height - 4 - ((value - min) / (max - min)) * (height - 10)).toFixed(1);
  const axisLabels = computeTicks(min, max, height / 22).map((value) => ({
    y: projectValue(value),
    text: `${value}`,
  }));
  return { projectValue, axisLabels };
}

/** Return the runs of consecutive steps that satisfy `predicate`. */
function findRuns(predicate) {
  const runs = [];
  for (const step of listSteps().filter(predicate)) {
    if (runs.at(-1)?.at(-1) === step - 1) runs.at(-1).push(step);
    else runs.push([step]);
  }
  return runs;
}

/** Format the path data of a rectangle that covers the steps of `run`, from `top` to `bottom`. */
function formatRectangle(run, top, bottom) {
  const left = projectStep(run[0]);
  return `M${left} ${top}H${projectStep(run.at(-1) + 1)}V${bottom}H${left}z`;
}

/** Format the path data of a polyline through `steps`, at the y coordinates that `getY` returns. */
function formatPolyline(steps, getY) {
  return steps.map((step) => `${projectStep(step + 0.5)} ${getY(step)}`).join("L");
}

/** Create a path of `height` pixels that covers the steps that satisfy `predicate` with `fill`. */
function createShading(predicate, height, fill) {
  const rectangles = findRuns(predicate).map((run) => formatRectangle(run, 0, height));
  return createSvg("path", { d: rectangles.join(""), fill });
}

/** Create a line along `pathData`, in `colour` and of `width` pixels. */
function createLine(pathData, colour, width) {
  return createSvg("path", {
    d: pathData,
    fill: "none",
    stroke: colour,
    "stroke-width": width,
    "stroke-linecap": "round",
    "stroke-linejoin": "round",
  });
}

/** Move the cursor of every chart to the selected step. */
function moveCursors() {
  const transform = `translate(${projectStep(viewState.step + 0.5)})`;
  for (const cursor of document.querySelectorAll(".cursor")) cursor.setAttribute("transform", transform);
}
