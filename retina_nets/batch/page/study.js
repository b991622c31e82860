// The study's rows and the state of the page. Text enters the document only as text nodes.

const select = (selector) => document.querySelector(selector);
const study = JSON.parse(select("#study").textContent);
const rows = study.rows.map((values) => {
  const row = {};
  study.columns.forEach((column, index) => (row[column] = values[index]));
  row.missing = study.missing[row.missing];
  return row;
});
const isMissing = (value) => value === null || value === "";
const leadingColumns = ["name", "verdict", "status", "estimated_f1"];
const columns = [...new Set([...leadingColumns, ...study.columns])].filter(
  (column) =>
    leadingColumns.includes(column) ||
    (!["url", "photo_id"].includes(column) && rows.some((row) => !isMissing(row[column]))),
);
const numericColumns = new Set(
  columns.filter((column) => rows.some((row) => typeof row[column] === "number")),
);
const state = {
  visibleRows: [],
  current: undefined,
  field: "estimated_f1",
  sortColumn: "estimated_f1",
  isDescending: false,
};

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function formatValue(value) {
  return typeof value === "number" ? String(Number(value.toPrecision(5))) : String(value ?? "");
}
