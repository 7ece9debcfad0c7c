// The page of `pirun eval --report`. Its data is in the file itself; docs/evaluation.md has the fields.

const LISTED_EPISODES = 200;

// `columns` maps each heading to a function that gives an item's cell. Those in `words` are no numbers.
function table(items, columns, words) {
    const cell = (tag, heading, content) => element(tag, words.includes(heading) ? 'words' : '', String(content));
    const headings = Object.keys(columns);
    const head = element('tr', '', ...headings.map(heading => cell('th', heading, heading)));
    const row = item => element('tr', '', ...headings.map(heading => cell('td', heading, columns[heading](item))));
    return element('div', 'table', element('table', '', head, ...items.map(row)));
}

function headline(label, {share, mean_absolute_error: error}) {
    return element('div', '', label, element('strong', '', formatShare(share)),
                   remark(`${formatNumber(error)} in robot units`));
}

function summaryCard(report) {
    const figures = [
        headline('The policy', report),
        headline('Holding still', report.hold_still),
        headline('Between two seeds', report.seed_spread),
    ];
    const {frames, policy} = report.seed_spread;
    const extent = `The seeds were compared on ${counted(frames, 'frame')}, ` +
        `where the policy's error is ${formatShare(policy.share)}.`;
    return card('Mean absolute error, as a share of each joint\'s range', element('div', 'figures', ...figures),
                remark(extent));
}

function findingsCard({findings, notes}) {
    const none = findings.length === 0 && element('p', '', 'None');
    return card('Findings', ...findings.map(warningNotice), none, ...notes.map(remark));
}

function runsCard({runs, verdict}) {
    const columns = {
        'Precision': run => run.precision,
        'Steps': run => run.steps,
        'Error': run => formatNumber(run.mean_absolute_error),
        'Of range': run => formatShare(run.share),
        'ms a chunk': run => formatNumber(run.chunk_ms),
    };
    return runs.length > 1 &&
        card('Compared', table(runs, columns, ['Precision']), element('p', '', verdict.message),
             remark('The rest of this page is about the first.'));
}

function jointsCard({joints}) {
    const columns = {
        'Joint': joint => joint.name,
        'Error': joint => formatNumber(joint.error),
        'Of range': joint => formatShare(joint.share),
        'Holding still': joint => formatNumber(joint.hold_still),
        'Between seeds': joint => formatNumber(joint.seed_spread),
    };
    return card('By joint', table(joints, columns, ['Joint']));
}

function rowsCard({rows}) {
    const percent = name => rows.map((row, i) => [i, row[name] === null ? null : 100 * row[name]]);
    const series = [{points: percent('hold_still_share'), style: 'second'}, {points: percent('share'), style: 'main'}];
    return card('Along the chunk', legend({main: 'the policy', second: 'holding still'}),
                chart('Error, in % of range', series, {xLabel: 'row', fromZero: true}));
}

// `chunks` have their first `row` and their `actions`.
function comparisonCharts(joints, recorded, firstRow, chunks) {
    const charts = joints.map((joint, column) => {
        const series = [
            {points: columnPoints(recorded, column, firstRow), style: 'plain'},
            ...chunks.map(chunk => ({points: columnPoints(chunk.actions, column, chunk.row), style: 'main'})),
            {points: chunks.map(chunk => [chunk.row, chunk.actions[0][column]]), style: 'main dots'},
        ];
        return chart(joint.name, series, {xLabel: 'frame', leastSpan: joint.range / 20});
    });
    return element('div', 'charts', ...charts);
}

function tracesCard({traces, joints}) {
    const parts =
        traces.flatMap(trace => [element('h3', '', `Episode ${trace.episode}: `, element('bdi', '', trace.task)),
                                 comparisonCharts(joints, trace.recorded, trace.first_row, trace.chunks),
    ]);
    const meanings = legend({plain: 'recorded', main: 'predicted', 'main dots': 'a chunk\'s start'});
    return card('Predicted over recorded actions', meanings, ...parts);
}

function worstFrame(frame, joints) {
    const picture = ({camera, url}) => captioned(Object.assign(element('img'), {src: url, alt: camera}), camera);
    const charts = comparisonCharts(joints, frame.recorded, frame.row, [{row: frame.row, actions: frame.predicted}]);
    return element('div', '',
                   element('h3', '', `Episode ${frame.episode}, frame ${frame.row}: ${formatShare(frame.share)}`),
                   element('p', 'prompt', frame.task), element('div', 'frames', ...frame.pictures.map(picture)),
                   element('details', '', element('summary', '', 'Its actions'), charts));
}

function worstCard({worst, joints}) {
    return card('The worst frames', element('div', 'columns', ...worst.map(frame => worstFrame(frame, joints))));
}

function episodesCard({episodes}) {
    const listed = [...episodes].sort((a, b) => b.share - a.share).slice(0, LISTED_EPISODES);
    const columns = {
        'Episode': episode => episode.index,
        'Task': episode => episode.task,
        'Frames': episode => episode.frames,
        'Error': episode => formatNumber(episode.error),
        'Of range': episode => formatShare(episode.share),
    };
    const rest = episodes.length - listed.length;
    return card('By episode, the worst first', table(listed, columns, ['Task']),
                rest > 0 && remark(`${counted(rest, 'better one')} not listed; --json has them all.`));
}

function showReport(report) {
    const {precision, steps} = report.runs[0];
    const extent = `${counted(report.frames, 'frame')} of ${counted(report.episodes.length, 'episode')}`;
    const about = [`${report.model} on ${report.dataset.name}`, extent, precision, counted(steps, 'flow step')];
    setPage('evaluation', about.filter(Boolean).join(' · '), summaryCard(report), findingsCard(report),
            runsCard(report), element('div', 'columns', jointsCard(report), rowsCard(report)), tracesCard(report),
            worstCard(report), episodesCard(report));
}
