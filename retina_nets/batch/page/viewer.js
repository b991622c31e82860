// The large view of the current photo. Its coordinates are the photo's pixels.

// In drawing order
const CLASS_COLORS = { optic_disc: [0.4, 1, 0.4], vessel: [0, 1, 0.8], artery: [1, 0, 0], vein: [0, 0.3, 1] };
const view = select("#view");
let geometry;

function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// A filter gives each mask its color, and makes its black pixels transparent.
function createColorFilters() {
  for (const [name, [red, green, blue]] of Object.entries(CLASS_COLORS)) {
    const opacity = name === "optic_disc" ? 0.25 : 0.6;
    const values = `0 0 0 0 ${red} 0 0 0 0 ${green} 0 0 0 0 ${blue} 1 1 1 0 0`;
    const alpha = createSvgElement("feFuncA", { type: "linear", slope: opacity });
    view.append(
      createSvgElement(
        "filter",
        { id: `tint-${name}`, "color-interpolation-filters": "sRGB" },
        createSvgElement("feColorMatrix", { values }),
        createSvgElement("feComponentTransfer", {}, alpha),
      ),
    );
  }
}

function loadPhoto() {
  const row = state.current;
  geometry = undefined;
  for (const layer of view.querySelectorAll("g")) layer.replaceChildren();
  select("#name").textContent = row?.name ?? "No photo matches the filters";
  const notes = [row?.error, row?.missing || row?.reason, row?.edits && `Edited: ${row.edits}`];
  select("#notes").textContent = notes.filter(Boolean).join(". ");
  if (!row?.url) return;
  const script = createElement("script", { src: row.url + study.geometrySuffix, row });
  script.onload = () => script.remove();
  script.onerror = () => {
    if (row === state.current) select("#notes").textContent = "The photo's files are not in this page's directory.";
  };
  document.head.append(script);
}

// Each photo's geometry script calls this.
function showGeometry(content) {
  const { row } = document.currentScript;
  if (row !== state.current) return;
  geometry = content;
  const createImage = (suffix, [x, y, width, height], attributes) => {
    const href = row.url + encodeURIComponent(suffix);
    return createSvgElement("image", { href, x, y, width, height, preserveAspectRatio: "none", ...attributes });
  };
  select("#photo").replaceChildren(createImage(study.previewSuffix, geometry.box));
  const { masks, size } = geometry;
  const names = Object.keys(CLASS_COLORS).filter(
    (name) => name in masks && !(name === "vessel" && masks.artery && masks.vein && !row.edits),
  );
  select("#masks").replaceChildren(
    ...names.map((name) => createImage(masks[name], [0, 0, ...size], { filter: `url(#tint-${name})` })),
  );
  resetZoom();
  renderGeometry();
}

function renderGeometry() {
  if (!geometry) return;
  const row = state.current;
  const createPath = (className, d, title) =>
    createSvgElement("path", { class: className, d }, createSvgElement("title", {}, title));
  const shapes = Object.entries(geometry.regions).map(([name, path]) => createPath(name, path, name));
  if (row.disc_diameter !== null) {
    shapes.push(createSvgElement("circle", { class: "disc", cx: row.disc_x, cy: row.disc_y, r: row.disc_diameter / 2 }));
  }
  if (row.fovea_x !== null) {
    const arm = geometry.box[2] / 60;
    const cross = `M${row.fovea_x - arm} ${row.fovea_y}h${2 * arm}m${-arm} ${-arm}v${2 * arm}`;
    shapes.push(createPath("fovea", cross, "fovea"));
  }
  const field = state.field.replace(/_(dd|um)$/, "");
  geometry.vessels.forEach((line, index) => {
    const cells = line.split(",");
    const entries = study.vesselColumns.map((column, columnIndex) => [column, cells[columnIndex]]);
    const title = entries.filter(([, value]) => value).map((entry) => entry.join(": ")).join("\n");
    shapes.push(createPath("vessel", geometry.centerlines[index], title));
    if (Object.fromEntries(entries).fields.split(" ").includes(field)) {
      shapes.push(createPath("used", geometry.centerlines[index], title));
    }
  });
  select("#geometry").replaceChildren(...shapes);
  // The coordinates refer to pixel centers.
  select("#geometry").setAttribute("transform", "translate(0.5 0.5)");
}

function renderValues() {
  const fields = [...numericColumns].filter((column) => !/_(x|y|dd)$/.test(column));
  const buttons = fields.map((field) =>
    createElement(
      "button",
      { className: field === state.field ? "selected" : "", onclick: () => selectField(field) },
      createElement("span", {}, field),
      createElement("b", {}, formatValue(state.current?.[field]) || "–"),
    ),
  );
  select("#values").replaceChildren(...buttons);
}

function resetZoom() {
  if (geometry) view.setAttribute("viewBox", geometry.box.join(" "));
}

function zoomView(event) {
  event.preventDefault();
  if (!geometry) return;
  const { x, y, width, height } = view.viewBox.baseVal;
  const center = new DOMPoint(event.clientX, event.clientY).matrixTransform(view.getScreenCTM().inverse());
  const scale = Math.max(Math.exp(event.deltaY / 400), 20 / width);
  const box = [center.x + (x - center.x) * scale, center.y + (y - center.y) * scale, width * scale, height * scale];
  view.setAttribute("viewBox", (box[2] < geometry.box[2] ? box : geometry.box).join(" "));
}

function panView(event) {
  if (!geometry || !event.buttons) return;
  const { x, y, width, height } = view.viewBox.baseVal;
  const scale = view.getScreenCTM().a;
  view.setAttribute("viewBox", [x - event.movementX / scale, y - event.movementY / scale, width, height].join(" "));
}
