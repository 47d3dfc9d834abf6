// The map: an interpolated field on a canvas, below markers and a graticule in SVG.

const CELL_SIZE_PX = 2;
const MAP_MARGIN_PX = 26;
const LARGE_MARKER_RADIUS_PX = 10;
const MIN_LARGE_MARKER_SPACING_PX = 17;
const LABEL_OFFSET_PX = 13;
const LABEL_CHARACTER_WIDTH_PX = 6.2;
const MAX_TILE_COUNT = 300;

/** Return whether station `stationIndex` has a position. */
function hasPosition(stationIndex) {
  return pageData.projection.positions[stationIndex][0] !== null;
}

/** Fit the stations to a map of `width` pixels at the current zoom. Return null if none has a position. */
function computeViewport(width) {
  const { positions, interpolationRadius } = pageData.projection;
  const stationIndices = [...positions.keys()].filter(hasPosition);
  if (!stationIndices.length) return null;
  const [east, north] = [0, 1].map((axis) => {
    const coordinates = stationIndices.map((stationIndex) => positions[stationIndex][axis]);
    const min = Math.min(...coordinates);
    const max = Math.max(...coordinates);
    return {
      midpoint: (min + max) / 2,
      span: Math.max(max - min + interpolationRadius, 2 * interpolationRadius),
    };
  });
  const height = Math.round(
    clampValue((width * north.span) / east.span + MAP_MARGIN_PX, Math.min(0.75 * width, 440), 560),
  );
  const pixelsPerMetre =
    viewState.zoom * Math.min((width - MAP_MARGIN_PX) / east.span, (height - MAP_MARGIN_PX) / north.span);
  const isCentredOnStation = viewState.zoom > 1 && stationIndices.includes(viewState.stationIndex);
  const centre = isCentredOnStation ? positions[viewState.stationIndex] : [east.midpoint, north.midpoint];
  const [centreEast, centreNorth] = centre;
  const projectX = (metres) => width / 2 + (metres - centreEast) * pixelsPerMetre;
  const projectY = (metres) => height / 2 - (metres - centreNorth) * pixelsPerMetre;
  const points = stationIndices.map((stationIndex) => {
    const [eastMetres, northMetres] = positions[stationIndex];
    return { stationIndex, x: projectX(eastMetres), y: projectY(northMetres) };
  });
  return { width, height, pixelsPerMetre, centre, projectX, projectY, points };
}

/**
 * Interpolate the samples in `appearances` over `viewport`, and draw them on `canvas` in the colours of
 * `renderer`. The inverse-distance weights are zero at the interpolation radius (Franke and Little).
 */
function drawField(canvas, viewport, renderer, appearances) {
  const columnCount = Math.ceil(viewport.width / CELL_SIZE_PX);
  const rowCount = Math.ceil(viewport.height / CELL_SIZE_PX);
  const cellCount = columnCount * rowCount;
  const radius = (pageData.projection.interpolationRadius * viewport.pixelsPerMetre) / CELL_SIZE_PX;
  const sampleLength = appearances.find((appearance) => appearance.sample)?.sample.length ?? 0;
  const weightedSums = new Float32Array(cellCount * sampleLength);
  const weightSums = new Float32Array(cellCount);
  const nearestDistances = new Float32Array(cellCount).fill(radius);
  const nearestStationIndices = new Int32Array(cellCount).fill(-1);
  for (const point of viewport.points) {
    const { sample, isFaulty } = appearances[point.stationIndex];
    if (!sample && !isFaulty) continue;
    const x = point.x / CELL_SIZE_PX - 0.5;
    const y = point.y / CELL_SIZE_PX - 0.5;
    for (let row = Math.max(0, Math.ceil(y - radius)); row < Math.min(rowCount, y + radius); row++) {
      for (
        let column = Math.max(0, Math.ceil(x - radius));
        column < Math.min(columnCount, x + radius);
        column++
      ) {
        const distance = Math.sqrt((column - x) ** 2 + (row - y) ** 2) + 0.01;
        const cellIndex = row * columnCount + column;
        if (distance < nearestDistances[cellIndex]) {
          nearestDistances[cellIndex] = distance;
          nearestStationIndices[cellIndex] = point.stationIndex;
        }
        if (!sample || distance >= radius) continue;
        const weight = ((radius - distance) / distance) ** 2;
        weightSums[cellIndex] += weight;
        for (let index = 0; index < sampleLength; index++)
          weightedSums[cellIndex * sampleLength + index] += weight * sample[index];
      }
    }
  }
  const image = new ImageData(columnCount, rowCount);
  const interpolatedSample = new Array(sampleLength);
  for (let cellIndex = 0; cellIndex < cellCount; cellIndex++) {
    if (nearestStationIndices[cellIndex] < 0) continue;
    const nearestStation = appearances[nearestStationIndices[cellIndex]];
    const proximity = Math.min(1, MAP_STYLE.fadeSlope * (1 - nearestDistances[cellIndex] / radius));
    for (let index = 0; index < sampleLength; index++)
      interpolatedSample[index] = weightedSums[cellIndex * sampleLength + index] / weightSums[cellIndex];
    const hatchGrey = ((cellIndex % columnCount) + Math.floor(cellIndex / columnCount)) % 4 ? 236 : 160;
    const colour = nearestStation.isFaulty
      ? [hatchGrey, hatchGrey, hatchGrey]
      : renderer.isInterpolated && weightSums[cellIndex]
        ? renderer.getColour(interpolatedSample)
        : nearestStation.colour;
    image.data.set(colour, 4 * cellIndex);
    // The alpha channel is the smoothstep of the proximity.
    image.data[4 * cellIndex + 3] = 175 * proximity * proximity * (3 - 2 * proximity);
  }
  Object.assign(canvas, { width: columnCount, height: rowCount }).getContext("2d").putImageData(image, 0, 0);
}

/** Format the site coordinate `value` on `axis` (0 is east, 1 is north), in degrees or metres. */
function formatCoordinate(value, axis) {
  if (!pageData.projection.isInDegrees) return `${value} m`;
  const degrees = +(((value + 540) % 360) - 180).toFixed(6);
  return `${Math.abs(degrees)}°${["EW", "NS"][axis][+(degrees < 0)]}`;
}

/** Create the labelled grid lines and the scale bar of `viewport`. */
function createGraticule(viewport) {
  const { width, height, pixelsPerMetre, centre, projectX, projectY } = viewport;
  const { origin, unitsPerMetre } = pageData.projection;
  const gridLines = [width, height].flatMap((lengthPx, axis) => {
    const limits = [-0.5, 0.5].map(
      (fraction) =>
        origin[axis] + (centre[axis] + (fraction * lengthPx) / pixelsPerMetre) * unitsPerMetre[axis],
    );
    return computeTicks(...limits, lengthPx / 90).flatMap((value) => {
      const offset = [projectX, projectY][axis]((value - origin[axis]) / unitsPerMetre[axis]);
      const line = createSvg("path", {
        class: "grid",
        d: axis ? `M0 ${offset}H${width}` : `M${offset} 0V${height}`,
      });
      const canFitLabel = axis ? offset > 16 && offset < height - 18 : offset < width - 40;
      const labelPosition = axis ? { x: 4, y: offset - 3 } : { x: offset + 3, y: height - 5 };
      return [line, canFitLabel && createSvg("text", labelPosition, formatCoordinate(value, axis))];
    });
  });
  const scaleBarMetres = roundTickInterval(width / 12 / pixelsPerMetre);
  const scaleBarLeft = width - 12 - scaleBarMetres * pixelsPerMetre;
  return createSvg(
    "g",
    {},
    gridLines,
    createSvg("path", {
      d: `M${scaleBarLeft} ${height - 28}v5H${width - 12}v-5`,
      fill: "none",
      stroke: MAP_STYLE.textColour,
    }),
    createSvg(
      "text",
      { x: width - 16, y: height - 28, "text-anchor": "end" },
      scaleBarMetres < 1000 ? `${+scaleBarMetres.toPrecision(1)} m` : `${scaleBarMetres / 1000} km`,
    ),
  );
}

/** Create the marker at `point` with `appearance`. It shows its symbol only if `isLarge`. */
function createMarker(point, appearance, isLarge, isSparse) {
  const { stationIndex, x, y } = point;
  const { colour = WHITE, symbol, text, sample } = appearance;
  return createSvg(
    "g",
    { class: "marker", onclick: () => selectStation(stationIndex) },
    createSvg("title", {}, `${pageData.stations[stationIndex]}: ${text}`),
    createSvg("circle", {
      cx: x,
      cy: y,
      r: isLarge ? LARGE_MARKER_RADIUS_PX : isSparse ? 5 : 2,
      fill: formatColour(colour),
      stroke: MAP_STYLE.textColour,
      "stroke-width": stationIndex === viewState.stationIndex ? 3 : isLarge || isSparse ? 1 : 0.3,
      "stroke-dasharray": sample || !isLarge ? "none" : "3 2",
    }),
    isLarge && createSvg("text", { x, y: y + 3.5, fill: selectTextColour(colour) }, symbol),
  );
}

/**
 * Create the name label of `point` where it overlaps none of `occupiedBoxes`, and add its box to them.
 * Return false if it fits on neither side within `mapWidth`, unless its station is selected.
 */
function createStationLabel(point, occupiedBoxes, mapWidth) {
  const { stationIndex, x, y } = point;
  const name = pageData.stations[stationIndex].slice(0, MAP_STYLE.maxLabelLength);
  const width = LABEL_CHARACTER_WIDTH_PX * name.length;
  const isUnoccupied = ({ left, top, right, bottom }) =>
    left > 0 &&
    right < mapWidth &&
    occupiedBoxes.every(
      (other) => left > other.right || right < other.left || top > other.bottom || bottom < other.top,
    );
  const [rightBox, leftBox] = [x + LABEL_OFFSET_PX, x - LABEL_OFFSET_PX - width].map((left) => ({
    left,
    top: y - 6,
    right: left + width,
    bottom: y + 6,
  }));
  const fallbackBox = stationIndex === viewState.stationIndex && (x > mapWidth / 2 ? leftBox : rightBox);
  const box = [rightBox, leftBox].find(isUnoccupied) ?? fallbackBox;
  if (!box) return false;
  occupiedBoxes.push(box);
  const isOnRight = box === rightBox;
  return createSvg(
    "text",
    {
      class: "station-label",
      x: isOnRight ? box.left : box.right,
      y: y + 4,
      fill: MAP_STYLE.textColour,
      "text-anchor": isOnRight ? "start" : "end",
    },
    name,
  );
}

/**
 * Create the markers and labels of the stations in `viewport`, from their `appearances`.
 * Dense markers are shrunk, except those of the selected station and of `exemplarIndices`.
 */
function createMarkerGroup(viewport, appearances, exemplarIndices) {
  const getPriority = ({ stationIndex }) =>
    2 * (stationIndex === viewState.stationIndex) + exemplarIndices.includes(stationIndex);
  const points = viewport.points
    .filter(({ x, y }) => x > 0 && x < viewport.width && y > 0 && y < viewport.height)
    .sort((first, second) => getPriority(first) - getPriority(second));
  const isSparse = points.length <= MAP_STYLE.maxSparseStationCount;
  const isIsolated = (point) =>
    points.every(
      (other) =>
        other === point || Math.hypot(other.x - point.x, other.y - point.y) > MIN_LARGE_MARKER_SPACING_PX,
    );
  const markers = points.map((point) => {
    const appearance = appearances[point.stationIndex];
    const isLarge = getPriority(point) > 0 || (isSparse && (!appearance.sample || isIsolated(point)));
    return createMarker(point, appearance, isLarge, isSparse);
  });
  const radius = LARGE_MARKER_RADIUS_PX;
  const occupiedBoxes = points.map(({ x, y }) => ({
    left: x - radius,
    top: y - radius,
    right: x + radius,
    bottom: y + radius,
  }));
  const labels = points
    .toReversed()
    .slice(0, isSparse ? undefined : 1)
    .map((point) => createStationLabel(point, occupiedBoxes, viewport.width));
  return createSvg("g", {}, markers, labels);
}

/** Draw a tile for each station that has no position, from `appearances`, and keep the keyboard focus. */
function drawTiles(appearances) {
  const container = findElement("#tiles");
  const stationIndices = [...appearances.keys()].filter((stationIndex) => !hasPosition(stationIndex));
  const focusedIndex = [...container.children].indexOf(document.activeElement);
  const tiles = stationIndices.slice(0, MAX_TILE_COUNT).map((stationIndex) => {
    const { colour, text, isFaulty } = appearances[stationIndex];
    const fillAttributes = colour ? { style: formatFillStyle(colour) } : { class: isFaulty ? "hatched" : "" };
    return createHtml(
      "button",
      { type: "button", ...fillAttributes, onclick: () => selectStation(stationIndex) },
      createHtml("b", {}, pageData.stations[stationIndex]),
      text,
    );
  });
  const truncationNotice =
    stationIndices.length > MAX_TILE_COUNT ? ` The first ${MAX_TILE_COUNT} are shown.` : "";
  const note = createHtml(
    "p",
    { class: "muted" },
    `Give these stations lat and lon, or x and y, in site.toml to put them on a map.${truncationNotice}`,
  );
  container.replaceChildren(...tiles, ...(tiles.length ? [note] : []));
  container.children[focusedIndex]?.focus({ preventScroll: true });
}

/** Draw the legend of `renderer`, with an entry for each state among the `appearances` that have no sample. */
function drawLegend(renderer, appearances) {
  const groups = groupItems(
    appearances.filter((appearance) => !appearance.sample),
    (appearance) => appearance.label,
  );
  const stateEntries = [...groups].map(([label, group]) => {
    const [{ isFaulty, symbol, description }] = group;
    const detail = formatCount(group.length, "station") + (description && `: ${description}`);
    return createLegendEntry(isFaulty ? null : WHITE, symbol, label, detail);
  });
  findElement("#legend").replaceChildren(createHtml("div", {}, renderer.createLegend(), stateEntries));
}

/** Draw the map, the tiles and the legend of the selected layer and step. */
function drawMap() {
  const { step, layerId } = viewState;
  const layer = pageData.layers.find((candidate) => getLayerId(candidate) === layerId);
  const renderer = createRenderer(layer, step);
  const appearances = pageData.stations.map((_, stationIndex) => getAppearance(renderer, stationIndex, step));
  const container = findElement("#map");
  const viewport = computeViewport(Math.max(container.parentElement.clientWidth - 2, 200));
  container.hidden = findElement("#interpolation-note").hidden = !viewport;
  if (viewport) {
    container.style.height = `${viewport.height + 2}px`;
    drawField(findElement("#map canvas"), viewport, renderer, appearances);
    const overlay = findElement("#map svg");
    overlay.replaceChildren(
      createGraticule(viewport),
      createMarkerGroup(viewport, appearances, renderer.exemplarIndices ?? []),
    );
    overlay.setAttribute("aria-label", `Map of ${layer.title}, ${pageData.stepLabels[step]}`);
  }
  drawTiles(appearances);
  drawLegend(renderer, appearances);
}
