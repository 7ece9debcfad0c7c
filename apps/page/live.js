// The page of `pirun serve`. It asks again only when the last answer has come, so a slow browser just sees fewer steps.

const POLL_MS = 250;
const TIMELINE_STEPS = 300;
const STALE_SECONDS = 3;

// What the page has seen of the chosen client, beyond the few steps that the server keeps.
class ClientLog {
    constructor(client) {
        this.client = client;
        this.steps = 0;
        this.timeline = [];
        this.warnings = new Map();  // by code and subject, the latest last
    }

    add(step) {
        if (step.number < this.steps)
            return;
        this.steps = step.number + 1;
        if (!step.error) {
            const {number, infer_ms, wait_ms} = step;
            this.timeline.push({number, infer_ms, wait_ms, has_warnings: step.warnings.length > 0});
            this.timeline = this.timeline.slice(-TIMELINE_STEPS);
        }
        for (const warning of step.warnings) {
            const key = `${warning.code} ${warning.subject}`;
            this.warnings.delete(key);
            this.warnings.set(key, {...warning, step: this.steps});
        }
    }

    // A warning that came only once would be gone before anyone had read it, so earlier ones stay.
    warningsCard() {
        const notices = [...this.warnings.values()].reverse().map(warning => {
            if (warning.step === this.steps)
                return warningNotice(warning);
            return notice('past', warning.code, `(last at step ${warning.step}) ${warning.message}`);
        });
        return card('Warnings', ...notices, notices.length === 0 && remark('None'));
    }
}

function clientLabel(client) {
    const notes = [
        client.failed && 'failed',
        client.has_warnings && 'warnings',
        !client.connected && 'left',
        client.age >= STALE_SECONDS && `${client.age} s ago`,
    ];
    return [client.name, ...notes.filter(Boolean)].join(' · ');
}

class LivePage {
    constructor(backend, policy, instance) {
        Object.assign(this, {backend, recipe: policy.recipe, instance, picked: null, paused: false});
        this.log = new ClientLog(null);
        this.tabs = new Tabs(number => {
            this.picked = number;
            this.pause(false);
        });
        this.pauseButton = button('Pause', () => this.pause(!this.paused));
        this.body = element('div', 'stack');
        setPage('live', policySummary(policy), element('div', 'row', this.pauseButton, this.tabs.element), this.body);
    }

    pause(paused) {
        this.paused = paused;
        this.pauseButton.textContent = paused ? 'Resume' : 'Pause';
        setStatus(paused ? 'This page is paused. The robots are not.' : '');
    }

    // Until the user picks one, the page stays with a client while it is connected, and then turns to the newest.
    chooseClient(clients) {
        const picked = clients.find(client => client.number === this.picked);
        const current = clients.find(client => client.number === this.log.client && client.connected);
        return picked ?? current ?? clients.findLast(client => client.connected) ?? clients.at(-1);
    }

    async showClient(client) {
        const log = client.number === this.log.client ? this.log : new ClientLog(client.number);
        if (client.steps <= log.steps)
            return;
        const snapshot = await this.backend.snapshot(`watch/latest/${client.number}`);
        snapshot.steps.forEach(step => log.add(step));
        this.log = log;

        const answered = snapshot.steps.findLast(step => !step.error);
        const timing = answered && timingCard(log.timeline, answered);
        this.body.replaceChildren(...stepCards(this.recipe, snapshot),
                                  element('div', 'columns', timing, log.warningsCard()));
    }

    async show({clients, connected}) {
        clients.sort((a, b) => a.number - b.number);
        clients.forEach(client => client.connected = connected.includes(client.number));
        const chosen = this.chooseClient(clients);
        this.tabs.update(new Map(clients.map(client => [client.number, clientLabel(client)])), chosen?.number);
        if (chosen)
            await this.showClient(chosen);
        const waiting = `Waiting for a request; ${counted(connected.length, 'client')} connected.`;
        if (!this.paused)
            setStatus(chosen ? '' : waiting);
    }

    // Returns when another server has taken this one's place. While nobody can see the page, it asks nothing.
    async run() {
        for (;; await sleep(POLL_MS)) {
            if (this.paused || document.hidden)
                continue;
            try {
                const listing = await this.backend.json('watch/clients');
                if (listing.instance !== this.instance)
                    return;
                await this.show(listing);
            } catch (problem) {
                if (problem instanceof KeyNeeded)
                    throw problem;
                setStatus(explain(problem));
            }
        }
    }
}
