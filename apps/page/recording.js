// The page of `pirun view`. It holds only each step's times, and asks for a step when the slider reaches it.

const LONGEST_PAUSE_MS = 1000;  // between two steps while playing

// The program sends four doubles for each step.
function decodeTimeline(buffer) {
    const values = new Float64Array(buffer);
    return Array.from({length: values.length / 4}, (_, number) => {
        const [time, infer_ms, wait_ms, has_warnings] = values.subarray(4 * number, 4 * number + 4);
        return {number, time, infer_ms, wait_ms, has_warnings};
    });
}

function recordedWarningsCard(step) {
    if (step.infer_ms === null)
        return card('Warnings', remark('This recording does not say whether there were any.'));
    return card('Warnings', ...step.warnings.map(warningNotice), step.warnings.length === 0 && remark('None'));
}

class RecordingPage {
    constructor(backend, policy, {recording, clients}) {
        Object.assign(this, {backend, recipe: policy.recipe, clients, timeline: [], loading: false, playback: null});
        this.tabs = new Tabs(client => this.chooseClient(client));
        this.slider = Object.assign(element('input'), {type: 'range', min: 0, max: 0, ariaLabel: 'Step'});
        this.slider.addEventListener('input', () => this.load());
        this.playButton = button('Play', () => this.playback ? this.stop() : this.play());
        this.warningButton = button('Next warning', () => this.goTo(this.nextWarning()));
        this.place = element('span', 'place');
        this.body = element('div', 'stack');

        const back = button('Back', () => this.goTo(this.position - 1));
        const forward = button('Forward', () => this.goTo(this.position + 1));
        const controls = element('div', 'row', this.playButton, back, forward, this.warningButton, this.place);
        const scrubber = element('section', '', controls, this.slider);
        setPage(recording, policySummary(policy), this.tabs.element, scrubber, this.body);
    }

    get position() {
        return this.slider.valueAsNumber;
    }

    async chooseClient(client) {
        this.stop();
        try {
            this.timeline = decodeTimeline(await this.backend.bytes(`watch/timeline/${client.first_step}`));
        } catch (problem) {
            return setStatus(explain(problem));
        }
        this.client = client;
        const label = each =>
            `client ${each.number} · ${counted(each.steps, 'step')}${each.has_warnings ? ' · warnings' : ''}`;
        this.tabs.update(new Map(this.clients.map(each => [each, label(each)])), client);
        this.warningButton.disabled = !client.has_warnings;
        this.slider.max = client.steps - 1;
        return this.goTo(0);
    }

    // After the last one comes the first.
    nextWarning() {
        const warned = this.timeline.filter(entry => entry.has_warnings);
        return (warned.find(entry => entry.number > this.position) ?? warned[0]).number;
    }

    goTo(position) {
        this.slider.value = position;
        return this.load();
    }

    // One request at a time. Steps that the slider has passed meanwhile are left out.
    async load() {
        if (this.loading)
            return;
        this.loading = true;
        const wanted = () => this.client.first_step + this.position;
        try {
            let asked, snapshot;
            do {
                asked = wanted();
                const {timeline} = this;
                snapshot = await this.backend.snapshot(`watch/step/${asked}`);
                this.show(snapshot, timeline);
            } while (asked !== wanted());
            setStatus('');
        } catch (problem) {
            this.stop();
            setStatus(explain(problem));
        }
        this.loading = false;
    }

    show(snapshot, timeline) {
        const step = snapshot.steps.at(-1);
        const seconds = (timeline[step.number].time - timeline[0].time).toFixed(1);
        const clock = new Date(1000 * step.time).toLocaleString();
        this.place.textContent = `Step ${step.number + 1} of ${timeline.length} · ${seconds} s · ${clock}`;
        const details = element('div', 'columns', timingCard(timeline, step), recordedWarningsCard(step));
        this.body.replaceChildren(...stepCards(this.recipe, snapshot), details);
    }

    stop() {
        this.playback = null;
        this.playButton.textContent = 'Play';
    }

    // At the recorded pace, as far as loading allows.
    async play() {
        const playback = this.playback = Symbol();
        this.playButton.textContent = 'Pause';
        const isAtEnd = () => this.position === this.timeline.length - 1;
        let loaded = this.goTo(isAtEnd() ? 0 : this.position);
        while (!isAtEnd()) {
            const seconds = this.timeline[this.position + 1].time - this.timeline[this.position].time;
            await Promise.all([loaded, sleep(Math.min(1000 * seconds, LONGEST_PAUSE_MS))]);
            if (this.playback !== playback)
                return;
            loaded = this.goTo(this.position + 1);
        }
        this.stop();
    }
}
