// The table. Only the rows in view are in the document.

const ROW_HEIGHT = 24;
const TEXT_COLUMNS = ["name", "status", "error", "reason", "missing", "edits"];
const scroller = select("#scroller");
const filterInputs = new Map();
const collator = new Intl.Collator(undefined, { numeric: true });

function createTableHeader() {
  for (const column of columns) {
    const isLong = ["name", "error", "reason", "missing"].includes(column);
    const title = createElement("th", { onclick: () => sortByColumn(column) }, column);
    title.dataset.column = column;
    title.style.width = isLong ? "14rem" : `${Math.max(column.length + 2, 9)}ch`;
    select("#titles").append(title);
    const input = createElement("input", {
      ariaLabel: `Filter ${column}`,
      placeholder: numericColumns.has(column) ? "<, >, a..b" : "",
      title: "Text, or for numbers <1, >1, 1..2 or !1..2. A single - selects the empty cells.",
      oninput: updateRows,
    });
    filterInputs.set(column, input);
    select("#filters").append(createElement("th", {}, input));
  }
}

function sortByColumn(column) {
  state.isDescending = state.sortColumn === column && !state.isDescending;
  state.sortColumn = column;
  selectField(column);
  state.current = undefined; // The first row becomes the current one.
  updateRows();
}

function parseFilter(column, text) {
  if (text === "-") return isMissing;
  if (text.startsWith("=")) return (value) => String(value) === text.slice(1);
  if (numericColumns.has(column)) {
    const [, operator, first, last] = text.match(/^([<>]=?|!)?\s*(.*?)(?:\.\.(.*))?$/);
    const [lower, upper] = [first, last ?? first].map(Number);
    const predicates = {
      "<": (value) => value < lower,
      "<=": (value) => value <= lower,
      ">": (value) => value > lower,
      ">=": (value) => value >= lower,
      "!": (value) => value < lower || value > upper,
    };
    const predicate = predicates[operator] ?? ((value) => value >= lower && value <= upper);
    return (value) => value !== null && predicate(value);
  }
  return (value) => containsText(value, text);
}

const containsText = (value, text) => String(value ?? "").toLowerCase().includes(text.toLowerCase());

function compareRows(firstRow, secondRow) {
  const [first, second] = [firstRow[state.sortColumn], secondRow[state.sortColumn]];
  if (isMissing(first) || isMissing(second)) return isMissing(first) - isMissing(second);
  const order = typeof first === "string" ? collator.compare(first, second) : first - second;
  return state.isDescending ? -order : order;
}

function updateRows() {
  const query = select("#search").value.trim();
  const verdict = select("#verdict-filter").value;
  const filters = [...filterInputs]
    .filter(([, input]) => input.value.trim())
    .map(([column, input]) => [column, parseFilter(column, input.value.trim())]);
  state.visibleRows = rows
    .filter((row) => verdict === "any" || (row.verdict ?? "") === verdict)
    .filter((row) => filters.every(([column, predicate]) => predicate(row[column])))
    .filter((row) => !query || TEXT_COLUMNS.some((column) => containsText(row[column], query)))
    .sort(compareRows);
  for (const title of select("#titles").children) {
    const direction = state.isDescending ? "descending" : "ascending";
    title.ariaSort = title.dataset.column === state.sortColumn ? direction : null;
  }
  selectRow(state.visibleRows.includes(state.current) ? state.current : state.visibleRows[0]);
}

function setFilter(column, text) {
  filterInputs.get(column).value = text;
  updateRows();
}

function scrollToRow(row) {
  renderTable(); // This sets the scrollable height.
  const top = state.visibleRows.indexOf(row) * ROW_HEIGHT;
  const height = scroller.clientHeight - select("thead").offsetHeight - ROW_HEIGHT;
  scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, top - height), top);
}

function scrollToColumn(column) {
  const titles = select("#titles").children;
  const { offsetLeft, offsetWidth } = titles[columns.indexOf(column)];
  const minimum = offsetLeft + offsetWidth - scroller.clientWidth;
  const maximum = offsetLeft - titles[0].offsetWidth - titles[1].offsetWidth; // These two are sticky.
  scroller.scrollLeft = Math.min(Math.max(scroller.scrollLeft, minimum), maximum);
}

function renderTable() {
  const rowCount = state.visibleRows.length;
  const pageSize = Math.ceil(scroller.clientHeight / ROW_HEIGHT) + 10;
  const first = Math.floor(scroller.scrollTop / ROW_HEIGHT) - 5;
  const start = Math.max(0, Math.min(first, rowCount - pageSize));
  const page = state.visibleRows.slice(start, start + pageSize);
  select("#above").style.height = `${start * ROW_HEIGHT}px`;
  select("#below").style.height = `${(rowCount - start - page.length) * ROW_HEIGHT}px`;
  // Unchanged rows keep their elements, and so their layout.
  const body = select("#rows");
  for (const element of [...body.children]) {
    if (!page.includes(element.row) || element.verdict !== element.row.verdict) element.remove();
  }
  page.forEach((row, index) => {
    const element = [...body.children].find((child) => child.row === row) ?? createTableRow(row);
    if (body.children[index] !== element) body.insertBefore(element, body.children[index]);
    element.classList.toggle("selected", row === state.current);
  });
}

function createTableRow(row) {
  const cells = columns.map((column) => {
    const text = formatValue(row[column]);
    const stateClass = ["verdict", "status"].includes(column) ? text : "";
    const className = numericColumns.has(column) ? "number" : stateClass;
    return createElement("td", { className, title: text }, text);
  });
  return createElement("tr", { row, verdict: row.verdict, onclick: () => selectRow(row) }, ...cells);
}
