// A client's latest chunks, joined on one axis of rows. Row 0 is the instant of the newest observation.

const CHUNKS_OF_PAST = 2;  // how far back the axis goes

function decodeFloats(base64) {
    const bytes = Uint8Array.from(atob(base64), character => character.charCodeAt(0));
    return Array.from(new Float32Array(bytes.buffer));
}

function decodeChunk(base64, width) {
    const values = decodeFloats(base64);
    return Array.from({length: values.length / width}, (_, row) => values.slice(row * width, (row + 1) * width));
}

// How many rows of `earlier` were played before `step` was observed, or null if the client did not say.
function rowsPlayed(earlier, step) {
    if (step.played >= 0)
        return step.played;
    if (!step.previous)
        return null;
    // Some clients cut the previous chunk short, so its length alone may mislead.
    const first = decodeFloats(step.previous);
    const isFirst = row => row.every((value, column) => value === first[column]);
    const byLength = earlier.length - step.previous_rows;
    const byValue = earlier.findIndex(isFirst);
    return isFirst(earlier[byLength]) || byValue < 0 ? byLength : byValue;
}

// The newest first. Each has its `start` on the axis, and the `end` at which the next took over.
function placeChunks(recipe, steps) {
    const {width, horizon, play_rows: usualRows} = recipe.actions;
    const newest = steps.at(-1);
    const placed = [{step: newest, rows: decodeChunk(newest.actions, width), start: 0, end: horizon, guessed: false}];
    for (const step of steps.slice(0, -1).reverse()) {
        const next = placed.at(-1);
        if (step.number !== next.step.number - 1 || next.start <= -CHUNKS_OF_PAST * horizon)
            break;
        const rows = decodeChunk(step.actions, width);
        const played = rowsPlayed(rows, next.step);
        const hasStartedAfresh = played === null && (step.played >= 0 || step.previous);
        if (hasStartedAfresh)
            break;
        const start = next.start - (played ?? (usualRows || horizon));
        placed.push({step, rows, start, end: next.start + next.step.delay, guessed: played === null});
    }
    return placed;
}

function jointPlan(recipe, placed, column) {
    const [newest, ...earlier] = placed;
    const series = [];
    for (const chunk of earlier) {
        const points = columnPoints(chunk.rows, column, chunk.start);
        const end = chunk.guessed ? chunk.start : chunk.end;
        series.push({points: points.filter(([row]) => row >= end - 1), style: 'faint'});
        series.push({points: points.filter(([row]) => row < end), style: 'plain'});
    }
    series.push({points: columnPoints(newest.rows, column, 0), style: 'main'});

    const index = commandedState(recipe, column);
    const states = index < 0 ? [] : placed.map(chunk => [chunk.start, joinedState(recipe, chunk.step)[index]]);
    series.push({points: states, style: 'second dots'});

    const [low, high] =
        (index < 0 ? trainingRange(recipe.actions, column) : trainingRange(recipe.state, index)) ?? [0, 0];
    return chart(actionName(recipe, column), series,
                 {xLabel: 'rows from now', cursor: 0, leastSpan: (high - low) / 20});
}

function planCard(recipe, steps) {
    const placed = placeChunks(recipe, steps);
    const charts = Array.from({length: recipe.actions.width}, (_, column) => jointPlan(recipe, placed, column));
    const rows = recipe.actions.play_rows || recipe.actions.horizon;
    const guess = `The client does not say how many rows it plays, so earlier chunks are drawn ${rows} rows apart, \
and a gap between them need be no jump.`;
    return card('Planned actions, in robot units', legend({
                    main: 'this chunk',
                    plain: 'earlier, played',
                    faint: 'earlier, not known to be played',
                    'second dots': 'state'
                }),
                element('div', 'charts', ...charts), placed.some(chunk => chunk.guessed) && remark(guess));
}
