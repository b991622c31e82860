// Selection, keys, and the start of the page.

function selectRow(row) {
  if (row !== state.current || !row) {
    state.current = row;
    loadPhoto();
  }
  scrollToRow(row);
  renderTable();
  renderValues();
  for (const button of document.querySelectorAll("[data-verdict]")) {
    button.classList.toggle("selected", button.dataset.verdict === row?.verdict);
  }
  const countVerdicts = (verdict) => rows.filter((other) => other.verdict === verdict).length;
  select("#counts").textContent =
    `${state.visibleRows.length} of ${rows.length} photos; ` +
    `${countVerdicts("accept")} accepted, ${countVerdicts("reject")} rejected`;
}

function selectField(field) {
  state.field = select("#field").value = field;
  scrollToColumn(field);
  renderHistogram();
  renderValues();
  renderGeometry();
}

function stepRow(offset) {
  const { visibleRows, current } = state;
  selectRow(visibleRows[visibleRows.indexOf(current) + offset] ?? current);
}

// The row stays in the table until the filters change, so that a wrong key can be corrected.
function setVerdict(verdict) {
  if (!state.current) return;
  storeVerdict(state.current, verdict);
  stepRow(verdict ? 1 : 0);
  renderHistogram();
}

const KEY_ACTIONS = {
  arrowdown: () => stepRow(1),
  arrowup: () => stepRow(-1),
  j: () => stepRow(1),
  k: () => stepRow(-1),
  a: () => setVerdict("accept"),
  r: () => setVerdict("reject"),
  u: () => setVerdict(""),
  o: () => select("#show-masks").click(),
  v: () => select("#show-geometry").click(),
  0: resetZoom,
};

document.onkeydown = (event) => {
  if (event.target.matches("input:not([type=checkbox])")) {
    if (event.key === "Enter") event.target.blur();
    return;
  }
  const action = KEY_ACTIONS[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
};
for (const button of document.querySelectorAll("[data-verdict]")) {
  button.onclick = () => setVerdict(button.dataset.verdict);
}
select("#search").oninput = select("#verdict-filter").onchange = updateRows;
select("#clear-filters").onclick = () => {
  for (const input of [select("#search"), ...filterInputs.values()]) input.value = "";
  select("#verdict-filter").value = "any";
  updateRows();
};
select("#field").append(...columns.map((column) => new Option(column)));
select("#field").onchange = (event) => selectField(event.target.value);
select("#save").onclick = downloadVerdicts;
scroller.onscroll = window.onresize = renderTable;
view.addEventListener("wheel", zoomView, { passive: false });
view.onpointermove = panView;
view.ondblclick = resetZoom;

loadVerdicts();
createTableHeader();
createColorFilters();
selectField(state.field);
updateRows();
