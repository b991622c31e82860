// The distribution of the selected field over all photos. A bar filters the table to its photos.

const BIN_COUNT = 40;
const MAX_CATEGORY_COUNT = 12;

function renderHistogram() {
  const { field } = state;
  const values = rows.map((row) => row[field]).filter((value) => !isMissing(value));
  const isNumeric = numericColumns.has(field);
  const { bins, labels, outliers } = (isNumeric ? binNumbers : binCategories)(values);
  const largestCount = Math.max(...bins.map((bin) => bin.count));
  const bars = bins.map(({ count, filter, isOutlier }) =>
    createElement("button", {
      className: isOutlier ? "outlier" : "",
      style: `--height: ${count ? Math.max(4, (100 * count) / largestCount) : 0}%`,
      title: `${filter.replace(/^=/, "")}: ${count}`,
      disabled: !count,
      onclick: () => setFilter(field, filter),
    }),
  );
  select("#histogram").replaceChildren(...bars);
  select("#axis").className = isNumeric ? "numeric" : "";
  select("#axis").replaceChildren(...labels.map((label) => createElement("small", {}, label)));
  select("#statistics").textContent = `${values.length} values, ${rows.length - values.length} missing`;
  Object.assign(select("#outliers"), {
    hidden: !isNumeric,
    disabled: !outliers?.count,
    textContent: `Outliers: ${outliers?.count}`,
    onclick: () => setFilter(field, outliers.filter),
  });
}

function binNumbers(values) {
  const sorted = Float64Array.from(values).sort();
  const [minimum, maximum] = [sorted[0], sorted.at(-1)];
  const [lower, upper] = [0.25, 0.75].map((q) => sorted[Math.round(q * (sorted.length - 1))]);
  const fences = [lower - 1.5 * (upper - lower), upper + 1.5 * (upper - lower)].map((fence) =>
    Number(fence.toPrecision(6)),
  );
  const isOutlier = (value) => value < fences[0] || value > fences[1];
  const groups = Array.from({ length: BIN_COUNT }, () => []);
  for (const value of sorted) {
    const index = Math.floor(((value - minimum) / (maximum - minimum || 1)) * BIN_COUNT);
    groups[Math.min(index, BIN_COUNT - 1)].push(value);
  }
  return {
    bins: groups.map((group) => ({
      count: group.length,
      filter: group.length ? `${group[0]}..${group.at(-1)}` : "",
      isOutlier: group.every(isOutlier),
    })),
    labels: [minimum, maximum].map(formatValue),
    outliers: { count: sorted.filter(isOutlier).length, filter: `!${fences.join("..")}` },
  };
}

function binCategories(values) {
  const groups = [...Map.groupBy(values, String)]
    .sort(([, first], [, second]) => second.length - first.length)
    .slice(0, MAX_CATEGORY_COUNT);
  return {
    bins: groups.map(([text, group]) => ({ count: group.length, filter: `=${text}` })),
    labels: groups.map(([text]) => text),
  };
}
