// Applies the layer definitions of layers.py to the page's data.

/**
 * A layer's definition, bound to the data of one step. A sample is the array of numbers that is interpolated.
 * @typedef {object} LayerRenderer
 * @property {(stationIndex: number) => number[] | null} getSample Null if the station must not colour the map.
 * @property {(sample: number[]) => number[]} getColour
 * @property {(sample: number[]) => string} formatSymbol The text inside a marker.
 * @property {(sample: number[], stationIndex: number) => string} formatText
 * @property {() => Array<Element | false>} createLegend
 * @property {(stationIndex: number) => number} [getStateCode] Overrides the station's own state.
 * @property {(stationIndex: number) => string} [getMissingReason] Why a valid station has no sample.
 * @property {number[]} [exemplarIndices] Stations whose markers are never shrunk.
 */

const RENDERER_FACTORIES = {
  clusters: createClusterRenderer,
  danger: createDangerRenderer,
  classes: createClassRenderer,
  channel: createChannelRenderer,
};

/** Return the definition of the first layer of `kind`, or undefined. */
function findLayer(kind) {
  return pageData.layers.find((layer) => layer.kind === kind);
}

/** Return a unique id for `layer`. A channel may have the name of a layer of another kind. */
function getLayerId(layer) {
  return `${layer.kind} ${layer.name}`;
}

/** Create the LayerRenderer of `layer` at `step`. */
function createRenderer(layer, step) {
  return { ...layer, ...RENDERER_FACTORIES[layer.kind](layer, step) };
}

/** Return the Fire Weather Index of station `stationIndex` at `step`, or null if it is unrated. */
function getFwi(stationIndex, step) {
  const { ratings, days, dayIndices } = pageData.danger;
  return +ratings[stationIndex][step] === RATING_CODES.unrated
    ? null
    : days.fwi[dayIndices[stationIndex][step]];
}

/** Return the index of the one of the danger `bands` that contains `fwi`. */
function findBandIndex(bands, fwi) {
  return bands.findLastIndex((band) => fwi >= band.minFwi);
}

/** Format `fwi` with its danger class, and a qualifier if `isProvisional`. */
function formatDanger(fwi, isProvisional) {
  const { bands } = findLayer("danger");
  const qualifier = isProvisional ? ", provisional" : "";
  return `${bands[findBandIndex(bands, fwi)].name} (FWI ${fwi.toFixed(1)}${qualifier})`;
}

/** Return the one of `colours` that has the largest of `memberships`, tinted as MapStyle specifies. */
function computeMembershipColour(colours, memberships) {
  const { saturationSlope, saturationIntercept, minSaturation } = MAP_STYLE;
  const maxIndex = findMaxIndex(memberships);
  const saturation = clampValue(
    saturationSlope * memberships[maxIndex] + saturationIntercept,
    minSaturation,
    1,
  );
  return colours[maxIndex].map((component) => 255 + (component - 255) * saturation);
}

/** Format the centre of `cluster`, omitting missing values and negligible totals. */
function formatCentre(cluster) {
  const channels = pageData.clusteredChannelIndices.map((channelIndex) => pageData.channels[channelIndex]);
  const units = channels.map((channel) => channel.unit);
  // A unit that only one channel has is enough to identify that channel.
  const formatPrefix = ({ name, unit }) =>
    unit && units.indexOf(unit) === units.lastIndexOf(unit) ? "" : `${name} `;
  return channels
    .map((channel, axis) => ({ channel, value: cluster.centre[axis] }))
    .filter(({ channel, value }) => value !== null && !(channel.isTotal && value < 0.05))
    .map(({ channel, value }) => formatPrefix(channel) + formatReading(channel, value, channel.unit))
    .map((text) => text.replaceAll(" ", "\u00a0"))
    .join(", ");
}

/** Create the renderer of the cluster `layer` at `step`. A sample is a station's memberships. */
function createClusterRenderer(layer, step) {
  const clusters = pageData.clusters[step];
  const colours = clusters.map(({ number }) => parseColour(layer.colours[number]));
  const nonEmptyClusters = clusters.filter((cluster) => cluster.stationCount);
  const formatRating = ({ fwi, isProvisional }) =>
    fwi === null ? findLayer("danger").missingLabel : formatDanger(fwi, isProvisional);
  return {
    exemplarIndices: nonEmptyClusters.map((cluster) => findMaxIndex(cluster.membershipPercents)),
    getSample: (stationIndex) =>
      clusters[0]?.membershipPercents[stationIndex] == null
        ? null
        : clusters.map((cluster) => cluster.membershipPercents[stationIndex] / 100),
    getColour: (memberships) => computeMembershipColour(colours, memberships),
    formatSymbol: (memberships) => `${clusters[findMaxIndex(memberships)].number}`,
    formatText: (memberships) =>
      `${clusters[findMaxIndex(memberships)].title}, ${Math.round(100 * Math.max(...memberships))}% membership`,
    createLegend: () => [
      ...nonEmptyClusters.map((cluster) =>
        createLegendEntry(
          parseColour(layer.colours[cluster.number]),
          `${cluster.number}`,
          createHtml("b", {}, cluster.title),
          `${formatCount(cluster.stationCount, "station")}: ${formatCentre(cluster)}`,
          pageData.danger && `Fire danger: ${formatRating(cluster)}`,
        ),
      ),
      nonEmptyClusters.length > 1 &&
        createHtml("p", { class: "muted" }, "A paler colour is partly in another cluster."),
    ],
  };
}

/** Create the renderer of the fire danger `layer` at `step`. A sample holds a station's FWI. */
function createDangerRenderer(layer, step) {
  const { days, dayIndices, ratings } = pageData.danger;
  const colours = layer.bands.map((band) => parseColour(band.colour));
  const isProvisional = (stationIndex) => +ratings[stationIndex][step] === RATING_CODES.provisional;
  return {
    getSample(stationIndex) {
      const fwi = getFwi(stationIndex, step);
      return fwi === null ? null : [fwi];
    },
    getColour: ([fwi]) => colours[findBandIndex(layer.bands, fwi)],
    formatSymbol: ([fwi]) => `${Math.floor(fwi)}`,
    formatText([fwi], stationIndex) {
      const dayIndex = dayIndices[stationIndex][step];
      const ffdiText = `McArthur ${days.ffdiClasses[dayIndex]} (FFDI ${days.ffdi[dayIndex]})`;
      return `${formatDanger(fwi, isProvisional(stationIndex))}; ${ffdiText}`;
    },
    getMissingReason: (stationIndex) => days.unratedReasons[dayIndices[stationIndex][step]],
    createLegend: () => [
      ...layer.bands
        .map((band, bandIndex) => createLegendEntry(colours[bandIndex], "", band.label))
        .reverse(),
      pageData.stations.some((_, stationIndex) => isProvisional(stationIndex)) &&
        createHtml("p", { class: "warning" }, "Provisional: the real danger may be much higher."),
      createHtml("p", { class: "muted" }, "As of the latest noon. An index, not an official warning."),
    ],
  };
}

/** Create the renderer of the class `layer` at `step`. A sample is a station's class, one-hot encoded. */
function createClassRenderer(layer, step) {
  const { classIndices } = pageData;
  const colours = layer.classes.map(({ colour }) => parseColour(colour));
  return {
    getSample: (stationIndex) =>
      classIndices[stationIndex][step] < 0
        ? null
        : layer.classes.map((_, classIndex) => +(classIndex === classIndices[stationIndex][step])),
    getColour: (memberships) => computeMembershipColour(colours, memberships),
    formatSymbol: (memberships) => layer.classes[findMaxIndex(memberships)].symbol,
    formatText: (memberships) => layer.classes[findMaxIndex(memberships)].name,
    createLegend: () =>
      layer.classes.map(({ name, symbol }, classIndex) =>
        createLegendEntry(
          colours[classIndex],
          symbol,
          createHtml("b", {}, name),
          formatCount(classIndices.filter((series) => series[step] === classIndex).length, "station"),
        ),
      ),
  };
}

/** Create the renderer of the channel `layer` at `step`. A sample holds a station's value in that hop. */
function createChannelRenderer(layer, step) {
  const channel = pageData.channels[layer.channelIndex];
  const [min, max] = channel.domain;
  const stops = MAP_STYLE.gradientStops.map(parseColour);
  const scale = 10 ** channel.decimals;
  const getStateCode = (stationIndex) => +channel.states[stationIndex][step];
  return {
    getStateCode,
    getSample: (stationIndex) =>
      getStateCode(stationIndex) === STATE_CODES.ok ? [channel.values[stationIndex][step] / scale] : null,
    getColour([value]) {
      const position = clampValue((value - min) / (max - min), 0, 0.9999) * (stops.length - 1);
      const stopIndex = Math.floor(position);
      return stops[stopIndex].map(
        (component, index) => component + (stops[stopIndex + 1][index] - component) * (position - stopIndex),
      );
    },
    formatSymbol: ([value]) =>
      [channel.decimals, 0].map((decimals) => value.toFixed(decimals)).find((text) => text.length <= 3) ?? "",
    formatText: ([value]) => formatReading(channel, value),
    createLegend: () => [
      createHtml("b", {}, layer.title),
      createHtml("div", {
        class: "gradient",
        style: `background: linear-gradient(to right, ${MAP_STYLE.gradientStops})`,
      }),
      createHtml(
        "div",
        { class: "gradient-labels muted" },
        channel.domain.map((limit) => createHtml("span", {}, formatReading(channel, limit))),
      ),
    ],
  };
}

/**
 * Return how `renderer` shows station `stationIndex` at `step`: its `symbol`, its `text`, and either its
 * `sample` and `colour`, or the `label` and `description` of its state and whether it `isFaulty` (hatched).
 */
function getAppearance(renderer, stationIndex, step) {
  const sample = renderer.getSample(stationIndex);
  if (sample)
    return {
      sample,
      colour: renderer.getColour(sample),
      symbol: renderer.formatSymbol(sample),
      text: renderer.formatText(sample, stationIndex),
    };
  const stateCode = renderer.getStateCode?.(stationIndex) ?? +pageData.states[stationIndex][step];
  const { name, description, isFault } = pageData.stateStyles[stateCode];
  const isValid = stateCode === STATE_CODES.ok;
  const label = isValid ? renderer.missingLabel : name;
  const reason = isValid && renderer.getMissingReason?.(stationIndex);
  return {
    isFaulty: isFault,
    label,
    description,
    symbol: isFault ? "×" : "?",
    text: reason ? `${label}: ${reason}` : label,
  };
}
