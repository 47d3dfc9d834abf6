"use strict";
// Page state, and helpers for the DOM, numbers and colours. All the scripts share one scope.
// User-supplied names reach the page only as text nodes and attribute values.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const WHITE = [255, 255, 255];

// Built by payload.py. A live page replaces it at each refresh.
let pageData = JSON.parse(findElement("#data").textContent);
const { stateCodes: STATE_CODES, ratingCodes: RATING_CODES, mapStyle: MAP_STYLE } = pageData;
const viewState = { step: pageData.times.length - 1, stationIndex: 0, layerId: null, zoom: 1, width: 0 };

/** Return the first element that matches `selector`, or null. */
function findElement(selector) {
  return document.querySelector(selector);
}

/** Set `attributes` ("on…" are event handlers) on `element`, append the truthy `children` and return it. */
function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

/** Create the HTML element `tag` with `attributes` and `children`. */
function createHtml(tag, attributes = {}, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

/** Create the SVG element `tag` with `attributes` and `children`. */
function createSvg(tag, attributes = {}, ...children) {
  return populateElement(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);
}

/** Limit `value` to the range from `min` to `max`. */
function clampValue(value, min, max) {
  return Math.min(Math.max(value, min), max);
}

/** Return the index of the first maximum of `values`. */
function findMaxIndex(values) {
  return values.indexOf(Math.max(...values));
}

/** Return a Map from each result of `getKey` to the `items` that have that key. */
function groupItems(items, getKey) {
  const groups = new Map();
  for (const item of items) {
    const key = getKey(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/** Format `count` with `noun` in the singular or plural, as in "1,200 stations". */
function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** Format `value` with the decimals of `channel`, followed by `unit`. */
function formatReading(channel, value, unit = channel.hopUnit) {
  return `${value.toFixed(channel.decimals)} ${unit}`.trim();
}

/** Parse `hexColour`, "#rrggbb", into an RGB array. */
function parseColour(hexColour) {
  return [1, 3, 5].map((offset) => parseInt(hexColour.slice(offset, offset + 2), 16));
}

/** Format the RGB array `colour` for CSS. */
function formatColour(colour) {
  return `rgb(${colour.map(Math.round)})`;
}

/** Return black or white, whichever contrasts more with the RGB array `background`. */
function selectTextColour(background) {
  const [red, green, blue] = background;
  return 0.3 * red + 0.59 * green + 0.11 * blue > 135 ? "#000" : "#fff";
}

/** Format the inline style of an element that is filled with the RGB array `colour`. */
function formatFillStyle(colour) {
  return `background: ${formatColour(colour)}; color: ${selectTextColour(colour)}`;
}

/** Round `interval` up to 1, 2 or 5 times a power of ten. */
function roundTickInterval(interval) {
  const magnitude = 10 ** Math.floor(Math.log10(interval));
  return magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= interval);
}

/** Return round tick values from `min` to `max`, with at most `maxIntervalCount` intervals. */
function computeTicks(min, max, maxIntervalCount) {
  const interval = roundTickInterval((max - min) / maxIntervalCount);
  const ticks = [];
  for (let multiple = Math.ceil(min / interval); multiple * interval <= max; multiple++)
    ticks.push(+(multiple * interval).toPrecision(12));
  return ticks;
}

/** Create a legend entry: a swatch of `colour` (hatched if null) that shows `symbol`, `title` and `details`. */
function createLegendEntry(colour, symbol, title, ...details) {
  const swatch = colour
    ? createHtml("span", { class: "swatch", style: formatFillStyle(colour) }, symbol)
    : createHtml("span", { class: "swatch hatched" }, symbol);
  const detailLines = details.filter(Boolean).map((detail) => createHtml("span", { class: "muted" }, detail));
  return createHtml("div", { class: "legend-entry" }, swatch, createHtml("span", {}, title, detailLines));
}
