// The time charts of clusters, fire danger, classes, the selected station and sensor health.

const RANGE_COLOUR = "#b9d6e8";

/** Draw a chart of the cluster centres for each clustered channel, and their legend. */
function drawClusterCharts() {
  const height = 110;
  const { colours } = findLayer("clusters");
  // By step, a Map from number to cluster, without the clusters that have no stations.
  const stepClusters = pageData.clusters.map(
    (clusters) =>
      new Map(clusters.filter((cluster) => cluster.stationCount).map((cluster) => [cluster.number, cluster])),
  );
  const clusterNumbers = [...new Set(stepClusters.flatMap((clusters) => [...clusters.keys()]))].sort(
    (first, second) => first - second,
  );
  const stationCounts = stepClusters.map((clusters) =>
    [...clusters.values()].reduce((sum, cluster) => sum + cluster.stationCount, 0),
  );
  const charts = pageData.clusteredChannelIndices.map((channelIndex, axis) => {
    const channel = pageData.channels[channelIndex];
    const getCentre = (number, step) => stepClusters[step]?.get(number)?.centre[axis] ?? null;
    const { projectValue, axisLabels } = computeValueAxis(
      clusterNumbers.flatMap((number) => listSteps().map((step) => getCentre(number, step))),
      height,
      MAP_STYLE.minDomainIncrementCount / 10 ** channel.decimals,
    );
    const lines = clusterNumbers.map((number) => {
      const stepsByWidthLevel = groupItems(
        listSteps().filter((step) => getCentre(number, step) !== null),
        (step) => Math.ceil((3 * stepClusters[step].get(number).stationCount) / stationCounts[step]),
      );
      const getY = (step) => projectValue(getCentre(number, step));
      const formatSegment = (step) =>
        `M${formatPolyline([getCentre(number, step - 1) === null ? step : step - 1, step], getY)}`;
      return [...stepsByWidthLevel].map(([widthLevel, steps]) =>
        createLine(steps.map(formatSegment).join(""), colours[number], 0.7 + 0.8 * widthLevel),
      );
    });
    const unit = channel.isTotal ? `${channel.unit} per sample` : channel.unit;
    return createChart(
      channel.name + (unit && ` (${unit})`),
      height,
      axisLabels,
      createShading((step) => !stepClusters[step].size, height, HATCH_FILL),
      lines,
    );
  });
  findElement("#cluster-legend").replaceChildren(
    ...clusterNumbers.map((number) =>
      createLegendEntry(
        parseColour(colours[number]),
        `${number}`,
        clusterNumbers.length > 6 ? "" : `cluster ${number}`,
      ),
    ),
    ...(stationCounts.includes(0) ? [createLegendEntry(null, "", "no usable readings")] : []),
  );
  findElement("#cluster-charts").replaceChildren(...charts);
}

/**
 * Create a chart named `title` of the fraction of stations in each of `categories`, and its legend.
 * `getCategoryIndex(stationIndex, step)` returns -1 for the remainder, which is labelled `remainderLabel`.
 */
function createStackedChart(title, categories, getCategoryIndex, remainderLabel) {
  const height = 120;
  const projectCount = (count) => (height * (1 - count / pageData.stations.length)).toFixed(1);
  const cumulativeCounts = listSteps().map(() => 0);
  const stationGroups = listSteps().map((step) =>
    groupItems(pageData.stations.keys(), (stationIndex) => getCategoryIndex(stationIndex, step)),
  );
  const areas = categories.map(({ colour }, categoryIndex) => {
    const rectangles = listSteps().map((step) => {
      const baseline = projectCount(cumulativeCounts[step]);
      cumulativeCounts[step] += stationGroups[step].get(categoryIndex)?.length ?? 0;
      return formatRectangle([step], baseline, projectCount(cumulativeCounts[step]));
    });
    return createSvg("path", { d: rectangles.join(""), fill: colour });
  });
  const axisLabels = [
    { y: 0, text: "100%" },
    { y: height / 2, text: "50%" },
    { y: height, text: "0%" },
  ];
  const background = createShading(() => true, height, HATCH_FILL);
  const legend = createHtml(
    "div",
    { class: "chart-legend" },
    categories.map(({ colour, symbol = "", name }) => createLegendEntry(parseColour(colour), symbol, name)),
    createLegendEntry(null, "", remainderLabel),
  );
  return [createChart(title, height, axisLabels, background, areas), legend];
}

/** Draw the fraction of stations in each danger class, or hide the section if the site is unrated. */
function drawDangerChart() {
  const layer = findLayer("danger");
  findElement("#danger").hidden = !layer;
  if (!layer) return;
  const getBandIndex = (stationIndex, step) => {
    const fwi = getFwi(stationIndex, step);
    return fwi === null ? -1 : findBandIndex(layer.bands, fwi);
  };
  findElement("#danger-chart").replaceChildren(
    ...createStackedChart("Stations by fire danger", layer.bands, getBandIndex, layer.missingLabel),
  );
}

/** Draw the fraction of stations in each predicted class, if the site has classes. */
function drawClassChart() {
  const layer = findLayer("classes");
  const getClassIndex = (stationIndex, step) => pageData.classIndices[stationIndex][step];
  findElement("#class-chart").replaceChildren(
    ...(layer
      ? createStackedChart("Stations by class", layer.classes, getClassIndex, "no class, or faulty")
      : []),
  );
}

/** Create the chart of `channel` at station `stationIndex`: its values, their range and its faults. */
function createChannelChart(channel, stationIndex) {
  const height = 100;
  const scale = 10 ** channel.decimals;
  const getStateCode = (step) => +channel.states[stationIndex][step];
  const isValid = (step) => getStateCode(step) === STATE_CODES.ok;
  const [values, minima, maxima] = [channel.values, channel.minima, channel.maxima].map((table) =>
    table[stationIndex].map((scaledValue) => (scaledValue === null ? null : scaledValue / scale)),
  );
  const { projectValue, axisLabels } = computeValueAxis(
    [...values.filter((_, step) => isValid(step)), ...minima, ...maxima],
    height,
    MAP_STYLE.minDomainIncrementCount / scale,
  );
  const formatSeries = (series, steps) => formatPolyline(steps, (step) => projectValue(series[step]));
  const rangePolygons = findRuns((step) => minima[step] !== null).map(
    (run) => `M${formatSeries(maxima, run)}L${formatSeries(minima, run.toReversed())}z`,
  );
  // The first point is repeated so that a run of one step is drawn as a dot.
  const polylines = findRuns(isValid).map((run) => `M${formatSeries(values, [run[0], ...run])}`);
  return createChart(
    channel.name + (channel.hopUnit && ` (${channel.hopUnit})`),
    height,
    axisLabels,
    createShading((step) => pageData.stateStyles[getStateCode(step)].isFault, height, HATCH_FILL),
    createSvg("path", { d: rangePolygons.join(""), fill: RANGE_COLOUR, stroke: RANGE_COLOUR }),
    createLine(polylines.join(""), "var(--accent-colour)", pageData.times.length > 24 ? 1.5 : 3),
  );
}

/** Create the bar chart of the Fire Weather Index at station `stationIndex`. */
function createFwiChart(stationIndex) {
  const height = 100;
  const { bands } = findLayer("danger");
  const fwiValues = listSteps().map((step) => getFwi(stationIndex, step));
  const { projectValue, axisLabels } = computeValueAxis([0, ...fwiValues], height, 5);
  const bars = bands.map((band, bandIndex) => {
    const rectangles = listSteps()
      .filter((step) => fwiValues[step] !== null && findBandIndex(bands, fwiValues[step]) === bandIndex)
      .map((step) => formatRectangle([step], projectValue(fwiValues[step]), projectValue(0) + 2));
    return createSvg("path", { fill: band.colour, d: rectangles.join("") });
  });
  const unratedShading = createShading((step) => fwiValues[step] === null, height, HATCH_FILL);
  return createChart("Fire Weather Index", height, axisLabels, unratedShading, bars);
}

/** Create a strip that shows the predicted class of station `stationIndex` at each step. */
function createClassStrip(stationIndex) {
  const height = 20;
  const shadings = findLayer("classes").classes.map(({ colour }, classIndex) =>
    createShading((step) => pageData.classIndices[stationIndex][step] === classIndex, height, colour),
  );
  return createChart("Class (colours as below)", height, [], shadings);
}

/** Draw the charts for which the selected station has data. */
function drawStationCharts() {
  const { stationIndex } = viewState;
  const hasReadings = (channel) =>
    [...channel.states[stationIndex]].some((digit) => +digit !== STATE_CODES.noData);
  const hasRatings = pageData.danger && listSteps().some((step) => getFwi(stationIndex, step) !== null);
  const hasClasses = pageData.classIndices?.[stationIndex].some((classIndex) => classIndex >= 0);
  findElement("#station-charts").replaceChildren(
    createHtml(
      "div",
      {},
      pageData.channels.filter(hasReadings).map((channel) => createChannelChart(channel, stationIndex)),
      hasRatings && createFwiChart(stationIndex),
      hasClasses && createClassStrip(stationIndex),
    ),
  );
}

/** Draw the state of every station at every step, in one row for each station. */
function drawHealthChart() {
  const { stations, states, stateStyles } = pageData;
  const rowHeight = Math.min(12, 480 / stations.length);
  const rowGap = rowHeight > 5 ? 1 : 0;
  const stateCodes = [...stateStyles.keys()].filter((stateCode) => stateCode !== STATE_CODES.noData);
  const shapes = stateCodes.map((stateCode) => {
    const rectangles = states.flatMap((digits, stationIndex) =>
      findRuns((step) => +digits[step] === stateCode).map((run) =>
        formatRectangle(
          run,
          (stationIndex * rowHeight).toFixed(2),
          ((stationIndex + 1) * rowHeight - rowGap).toFixed(2),
        ),
      ),
    );
    return createSvg("path", { fill: stateStyles[stateCode].colour, d: rectangles.join("") });
  });
  const truncateName = (name) => (name.length > 10 ? `…${name.slice(-8)}` : name);
  const labelStride = Math.ceil(12 / rowHeight);
  const axisLabels = stations
    .map((name, stationIndex) => ({
      y: (stationIndex + 0.45) * rowHeight,
      text: truncateName(name),
      hasGridLine: false,
    }))
    .filter((_, stationIndex) => stationIndex % labelStride === 0);
  const legendEntries = stateCodes
    .map((stateCode) => stateStyles[stateCode])
    .map(({ colour, name }) => createLegendEntry(parseColour(colour), "", name));
  findElement("#health-chart").replaceChildren(
    createChart("Each station’s sensors", Math.ceil(stations.length * rowHeight), axisLabels, shapes),
    createHtml("div", { class: "chart-legend" }, legendEntries),
  );
}
