// One step of one client, as both the live page and a recording show it.

function frameCanvas({size, planes}) {
    const area = size * size;
    const pixels = new ImageData(size, size);
    const rgba = pixels.data;
    for (let i = 0; i < area; i++) {
        rgba[4 * i] = planes[i];
        rgba[4 * i + 1] = planes[area + i];
        rgba[4 * i + 2] = planes[2 * area + i];
        rgba[4 * i + 3] = 255;
    }
    const canvas = Object.assign(element('canvas'), {width: size, height: size});
    canvas.getContext('2d').putImageData(pixels, 0, 0);
    return canvas;
}

function framesCard(recipe, step, pictures) {
    const frames = pictures.map(picture => captioned(frameCanvas(picture), picture.camera));
    const wasSeen = camera => pictures.some(picture => picture.camera === camera.name);
    const missing = recipe.cameras.filter(camera => !camera.spare && !wasSeen(camera));
    return card('Frames, as the model saw them', element('div', 'frames', ...frames),
                ...missing.map(camera => element('p', 'bad', `${camera.name} was not sent.`)),
                step.past > 0 && remark(`The request also had ${counted(step.past, 'earlier observation')}.`));
}

// The training range fills the middle half.
function gauge(value, [low, high]) {
    const share = high > low ? (value - low) / (high - low) : 0.5 + Math.sign(value - low) * 2;
    const needle = element('span');
    needle.style.left = `${Math.max(0, Math.min(100, 25 + 50 * share))}%`;
    return element('div', value < low || value > high ? 'gauge outside' : 'gauge', needle);
}

function jointCells(recipe, value, index) {
    const range = trainingRange(recipe.state, index);
    const rangeText = range ? `${formatNumber(range[0])} to ${formatNumber(range[1])}` : 'no statistics';
    return [
        element('span', '', stateName(recipe, index)),
        element('span', 'value', formatNumber(value)),
        range && value !== null ? gauge(value, range) : element('span'),
        element('span', 'quiet', rangeText),
    ];
}

function requestCard(recipe, step) {
    const prompt = step.prompt ?? recipe.prompt.fallback;
    const state = joinedState(recipe, step).map((value, index) => inPolicyUnits(recipe, value, index));
    return card('Prompt', prompt ? element('p', 'prompt', prompt) : remark('None'),
                element('h3', '', 'State, against its training range'),
                element('div', 'joints', ...state.flatMap((value, index) => jointCells(recipe, value, index))),
                recipe.robot === 'aloha' && remark('These are the policy\'s units, after the Aloha adapter.'));
}

// `snapshot` is from Backend.snapshot.
function stepCards(recipe, {steps, pictures}) {
    const step = steps.at(-1);
    if (!step.error)
        return [
            element('div', 'columns', framesCard(recipe, step, pictures), requestCard(recipe, step)),
            planCard(recipe, steps),
        ];
    const failure = card('The request failed, and got no actions', notice('failure', 'Error:', step.error));
    return step.states.length > 0 ? [failure, requestCard(recipe, step)] : [failure];
}

function warningNotice(warning) {
    return notice('', warning.code, warning.message);
}

// `timeline` has the `number`, `infer_ms`, `wait_ms` and `has_warnings` of many steps.
function timingCard(timeline, step) {
    if (step.infer_ms === null)
        return card('Timing', remark('This recording has no times.'));
    const pointsOf = (entries, name) => thinned(entries.map(entry => [entry.number + 1, entry[name]]));
    const series = [
        {points: pointsOf(timeline, 'wait_ms'), style: 'plain'},
        {points: pointsOf(timeline, 'infer_ms'), style: 'main'},
        {points: pointsOf(timeline.filter(entry => entry.has_warnings), 'infer_ms'), style: 'second dots'},
    ];
    const title = `${formatNumber(step.infer_ms)} ms of inference, after ${formatNumber(step.wait_ms)} ms of waiting`;
    return card('Timing', legend({main: 'inference', plain: 'waiting for a turn', 'second dots': 'had warnings'}),
                chart(title, series, {xLabel: 'step', cursor: step.number + 1, fromZero: true}));
}
