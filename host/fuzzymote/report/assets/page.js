// The page's controls, and the refresh loop of a live page.

const REFRESH_INTERVAL_MS = 1500;
const PLAYBACK_INTERVAL_MS = 140;
const MAX_ZOOM = 256;
let playbackTimer = null;

/** Return whether the latest step is selected. */
function isLatestStepSelected() {
  return viewState.step >= pageData.times.length - 1;
}

/** Draw the selected station's value in every layer, at the selected step. */
function drawStationSummary() {
  const { step, stationIndex } = viewState;
  const entries = pageData.layers.map((layer) => {
    const { text } = getAppearance(createRenderer(layer, step), stationIndex, step);
    const title = layer.kind === "clusters" ? "Cluster" : layer.title;
    return createHtml("div", {}, createHtml("dt", {}, title), createHtml("dd", {}, text));
  });
  findElement("#station-summary").replaceChildren(...entries);
}

/** Select `step`, and redraw all that depends on it. */
function selectStep(step) {
  const slider = findElement("#time");
  viewState.step = slider.value = step;
  findElement("#step-label").textContent = pageData.stepLabels[step];
  slider.setAttribute("aria-valuetext", pageData.stepLabels[step]);
  findElement("#outdated").hidden = !pageData.isOutdated || !isLatestStepSelected();
  drawMap();
  drawStationSummary();
  moveCursors();
}

/** Select station `stationIndex`, and redraw all that depends on it. */
function selectStation(stationIndex) {
  viewState.stationIndex = findElement("#station").selectedIndex = stationIndex;
  drawStationCharts();
  selectStep(viewState.step);
}

/** Start playback if `isPlaying`, from the first step if the latest is selected; otherwise stop it. */
function setPlayback(isPlaying) {
  clearInterval(playbackTimer);
  findElement("#play").textContent = isPlaying ? "Pause" : "Play";
  const advanceStep = () => (isLatestStepSelected() ? setPlayback(false) : selectStep(viewState.step + 1));
  playbackTimer = isPlaying ? setInterval(advanceStep, PLAYBACK_INTERVAL_MS) : null;
  if (isPlaying && isLatestStepSelected()) selectStep(0);
}

/**
 * Fill `control` with the result of `createOption` for each of `options`.
 * It is left untouched if `options` are unchanged, so that it keeps the focus and stays open.
 */
function updateOptions(control, options, createOption) {
  const optionsJson = JSON.stringify(options);
  if (control.optionsJson !== optionsJson) control.replaceChildren(...options.map(createOption));
  control.optionsJson = optionsJson;
}

/** Create the radio button, labelled `title`, that selects the layer `layerId`. */
function createLayerOption({ layerId, title }) {
  const handleChange = () => {
    viewState.layerId = layerId;
    drawMap();
  };
  const attributes = { type: "radio", name: "layer", onchange: handleChange };
  if (layerId === viewState.layerId) attributes.checked = "";
  return createHtml("label", {}, createHtml("input", attributes), title);
}

/** Draw the controls, the map and all charts. */
function drawPage() {
  const stepCount = pageData.times.length;
  viewState.width = findElement("main").clientWidth;
  for (const element of document.querySelectorAll(".needs-data")) element.hidden = !stepCount;
  for (const element of document.querySelectorAll(".needs-history")) element.hidden = stepCount < 2;
  if (!stepCount) return;
  const layerOptions = pageData.layers.map((layer) => ({ layerId: getLayerId(layer), title: layer.title }));
  if (!layerOptions.some(({ layerId }) => layerId === viewState.layerId))
    viewState.layerId = layerOptions[0].layerId;
  updateOptions(findElement("#layers"), layerOptions, createLayerOption);
  updateOptions(findElement("#station"), pageData.stations, (name) => createHtml("option", {}, name));
  findElement("#time").max = stepCount - 1;
  drawClusterCharts();
  drawDangerChart();
  drawClassChart();
  drawHealthChart();
  selectStation(viewState.stationIndex);
}

/** Replace the content of `region` with that of `newRegion`, keeping open details, scroll offsets and focus. */
function updateRegion(region, newRegion) {
  const sourceHtml = newRegion.innerHTML;
  if (region.sourceHtml === sourceHtml) return;
  const detailsStates = [...region.querySelectorAll("details")].map(({ id, open }) => ({ id, open }));
  const scrollStates = [...region.querySelectorAll(".scrollable")].map(({ id, scrollLeft, scrollTop }) => ({
    id,
    scrollLeft,
    scrollTop,
  }));
  const focusedId = region.contains(document.activeElement) && document.activeElement.closest("[id]").id;
  region.sourceHtml = sourceHtml;
  region.replaceChildren(...newRegion.childNodes);
  for (const { id, open } of detailsStates) findElement(`#${id}`)?.toggleAttribute("open", open);
  for (const { id, scrollLeft, scrollTop } of scrollStates)
    findElement(`#${id}`)?.scrollTo(scrollLeft, scrollTop);
  if (focusedId)
    findElement(`#${focusedId} > summary, #${focusedId}.scrollable`)?.focus({ preventScroll: true });
}

/** Return the element that a refresh must not move: the focused control if visible, else the central one. */
function findScrollAnchor() {
  const { top } = document.activeElement.getBoundingClientRect();
  const isFocusVisible = document.activeElement.matches("section *") && top > 0 && top < innerHeight;
  const element = isFocusVisible
    ? document.activeElement
    : document.elementFromPoint(innerWidth / 2, innerHeight / 2);
  return scrollY > 0 ? element?.closest("[id], section") : null;
}

/** Load `newDocument`. Keep the selected station, and the selected time unless it is the latest. */
function applyUpdate(newDocument) {
  const selectedTime = isLatestStepSelected() ? Infinity : pageData.times[viewState.step];
  const selectedStation = pageData.stations[viewState.stationIndex];
  const anchor = findScrollAnchor();
  const anchorTop = anchor?.getBoundingClientRect().top;
  for (const region of document.querySelectorAll("[data-region]"))
    updateRegion(region, newDocument.getElementById(region.id));
  pageData = JSON.parse(newDocument.getElementById("data").textContent);
  const selectedStep = pageData.times.findLastIndex((time) => time <= selectedTime);
  viewState.step = Math.max(selectedStep, 0);
  viewState.stationIndex = Math.max(pageData.stations.indexOf(selectedStation), 0);
  drawPage();
  const newAnchor = anchor?.isConnected ? anchor : anchor && findElement(`#${anchor.id}`);
  if (newAnchor) scrollBy(0, newAnchor.getBoundingClientRect().top - anchorTop);
}

/** Fetch the page and apply it if it no longer matches `etag`, then schedule the next refresh. */
async function refreshPage(etag) {
  try {
    if (!document.hidden) {
      const response = await fetch(location.pathname, {
        cache: "no-store",
        headers: { "If-None-Match": etag },
      });
      if (response.status === 200) {
        applyUpdate(new DOMParser().parseFromString(await response.text(), "text/html"));
        etag = response.headers.get("ETag");
      }
      findElement("#offline").hidden = response.status < 400;
    }
  } catch {
    findElement("#offline").hidden = false;
  }
  setTimeout(refreshPage, REFRESH_INTERVAL_MS, etag);
}

findElement("#time").oninput = (event) => {
  setPlayback(false);
  selectStep(+event.target.value);
};
findElement("#play").onclick = () => setPlayback(!playbackTimer);
findElement("#station").onchange = (event) => selectStation(event.target.selectedIndex);
findElement("#zoom").onclick = ({ target }) => {
  viewState.zoom = clampValue(viewState.zoom * (target.value ?? 1), 1, MAX_ZOOM);
  drawMap();
};
addEventListener("resize", () => findElement("main").clientWidth !== viewState.width && drawPage());
drawPage();
if ("live" in document.body.dataset) setTimeout(refreshPage, REFRESH_INTERVAL_MS, "");
