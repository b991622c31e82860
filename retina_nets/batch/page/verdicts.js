// Verdicts. The browser stores those that differ from the table's, until a run has joined them.

// All pages on the file system may share one storage.
const storagePrefix = `retina-nets:${location.pathname}:`;
const getStorageKey = (row) => storagePrefix + JSON.stringify([row.name, row.photo_id]);

function loadVerdicts() {
  for (const row of rows) {
    row.joinedVerdict = row.verdict ?? "";
    const stored = JSON.parse(localStorage.getItem(getStorageKey(row)));
    if (stored?.joinedVerdict === row.joinedVerdict) assignVerdict(row, stored.verdict);
    else if (stored) localStorage.removeItem(getStorageKey(row));
  }
}

function assignVerdict(row, verdict) {
  row.verdict = verdict;
  row.valid = Boolean(row.gradable) && verdict !== "reject";
}

function storeVerdict(row, verdict) {
  const { joinedVerdict } = row;
  if (verdict === joinedVerdict) localStorage.removeItem(getStorageKey(row));
  else localStorage.setItem(getStorageKey(row), JSON.stringify({ verdict, joinedVerdict }));
  assignVerdict(row, verdict);
}

function downloadVerdicts() {
  // The apostrophe prevents a spreadsheet from evaluating a name as a formula.
  const quote = (text) => `"${text.replace(/^(?=\s*[-=+@])/, "'").replaceAll('"', '""')}"`;
  const lines = rows
    .filter((row) => row.verdict)
    .map((row) => `${quote(row.name)},${row.verdict},${row.photo_id ?? ""}\r\n`);
  const file = new Blob(["\ufeffname,verdict,photo_id\r\n", ...lines], { type: "text/csv" });
  createElement("a", { href: URL.createObjectURL(file), download: "review.csv" }).click();
}
