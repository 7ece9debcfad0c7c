// The page of `pirun serve`. It asks again only when the last answer has come, so a slow browser just sees fewer steps.

const POLL_MS = 250;
const TIMELINE_STEPS = 300;
const STALE_SECONDS = 3;

// A client's times, which go further back than the few steps that the server keeps.
class ClientLog {
    constructor() {
        this.steps = 0;
        this.timeline = [];
    }

    add({number, error, infer_ms, wait_ms, warnings}) {
        if (number < this.steps)
            return;
        this.steps = number + 1;
        if (!error)
            this.timeline.push({number, infer_ms, wait_ms, has_warnings: warnings.length > 0});
        this.timeline = this.timeline.slice(-TIMELINE_STEPS);
    }
}

function liveWarningsCard({steps, warnings}) {
    const notices = [...warnings].reverse().map(warning => {
        if (warning.step === steps.at(-1).number)
            return warningNotice(warning);
        return notice('past', warning.code, `(last at step ${warning.step + 1}) ${warning.message}`);
    });
    return card('Warnings', ...notices, notices.length === 0 && remark('None since this page was opened'));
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
        this.shown = null;  // the client's number
        this.log = new ClientLog();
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
        const current = clients.find(client => client.number === this.shown && client.connected);
        return picked ?? current ?? clients.findLast(client => client.connected) ?? clients.at(-1);
    }

    async showClient(client) {
        const log = client.number === this.shown ? this.log : new ClientLog();
        if (client.steps <= log.steps)
            return;
        const snapshot = await this.backend.snapshot(`watch/latest/${client.number}`);
        snapshot.steps.forEach(step => log.add(step));
        this.shown = client.number;
        this.log = log;

        const answered = snapshot.steps.findLast(step => !step.error);
        const timing = answered && timingCard(log.timeline, answered);
        this.body.replaceChildren(...stepCards(this.recipe, snapshot),
                                  element('div', 'columns', timing, liveWarningsCard(snapshot)));
    }

    async show({clients, connections}) {
        clients.sort((a, b) => a.number - b.number);
        const chosen = this.chooseClient(clients);
        this.tabs.update(new Map(clients.map(client => [client.number, clientLabel(client)])), chosen?.number);
        if (chosen)
            await this.showClient(chosen);
        else
            this.body.replaceChildren();
        const waiting = `Waiting for a request; ${counted(connections, 'client')} connected.`;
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
