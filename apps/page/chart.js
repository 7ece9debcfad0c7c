// Line charts. A series is {points: [[x, y], ...], style}, and the style is a list of classes from page.css.

const CHART_UNITS = 1000;  // across the drawing, which is then stretched to its box

function svgElement(tag, attributes) {
    const made = document.createElementNS('http://www.w3.org/2000/svg', tag);
    for (const [name, value] of Object.entries(attributes))
        made.setAttribute(name, value);
    return made;
}

function isDrawable([x, y]) {
    return Number.isFinite(x) && Number.isFinite(y);
}

function extent(values) {
    let [low, high] = [Infinity, -Infinity];
    for (const value of values) {
        low = Math.min(low, value);
        high = Math.max(high, value);
    }
    return low <= high ? [low, high] : [0, 1];
}

function widened([low, high], leastSpan) {
    const lack = Math.max(0, leastSpan - (high - low));
    return [low - lack / 2, high + lack / 2];
}

// Values with no spread lie in the middle.
function scale(value, [low, high]) {
    return high > low ? CHART_UNITS * (value - low) / (high - low) : CHART_UNITS / 2;
}

function seriesPath({points, style}, xRange, yRange) {
    const places =
        points.map(([x, y]) => `${scale(x, xRange).toFixed(1)} ${(CHART_UNITS - scale(y, yRange)).toFixed(1)}`);
    const isDots = style.includes('dots') || places.length === 1;
    const steps = places.map((place, i) => isDots ? `M${place}h0` : `${i === 0 ? 'M' : 'L'}${place}`);
    const path = svgElement('path', {d: steps.join(''), class: style});
    path.classList.toggle('dots', isDots);
    return path;
}

function axisLabels(className, ...labels) {
    return element('div', className, ...labels.map(label => element('span', '', label)));
}

// `cursor` is an x to mark. `leastSpan` keeps the jitter of a joint at rest from filling the chart.
function chart(title, series, {xLabel, cursor = null, fromZero = false, leastSpan = 0}) {
    const lines = series.map(({points, style}) => ({points: points.filter(isDrawable), style}));
    const all = lines.flatMap(line => line.points);
    const xRange = extent(all.map(([x]) => x));
    const yRange = widened(extent(all.map(([, y]) => y).concat(fromZero ? [0] : [])), leastSpan);

    const drawing = svgElement('svg', {
        viewBox: `0 0 ${CHART_UNITS} ${CHART_UNITS}`,
        preserveAspectRatio: 'none',
        role: 'img',
        'aria-label': title,
    });
    if (cursor !== null)
        drawing.append(svgElement('path', {d: `M${scale(cursor, xRange)} 0V${CHART_UNITS}`, class: 'cursor'}));
    drawing.append(...lines.map(line => seriesPath(line, xRange, yRange)));

    const yLabels = axisLabels('y', formatNumber(yRange[1]), formatNumber(yRange[0]));
    const xLabels = axisLabels('x', formatNumber(xRange[0]), xLabel, formatNumber(xRange[1]));
    return element('figure', 'chart', element('figcaption', '', title), yLabels, drawing, xLabels);
}

// From each style to its meaning.
function legend(meanings) {
    const items = Object.entries(meanings).map(([style, words]) => element('span', '', element('i', style), words));
    return element('p', 'legend', ...items);
}

// One column of a table of rows, as points that start at x = `first`.
function columnPoints(rows, column, first) {
    return rows.map((row, i) => [first + i, row[column]]);
}

// Keeps the ends, and the highest of each run of neighbours, so that no spike is lost.
function thinned(points) {
    const run = Math.ceil(points.length / CHART_UNITS);
    if (run <= 1)
        return points;
    const kept = [];
    for (let start = 0; start < points.length; start += run)
        kept.push(points.slice(start, start + run).reduce((best, point) => point[1] > best[1] ? point : best));
    return [points[0], ...kept, points.at(-1)];
}
