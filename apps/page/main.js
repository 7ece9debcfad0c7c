// Finds out which of its three uses the page is in.

const RETRY_MS = 2000;

function askForKey(wasWrong) {
    const input = Object.assign(element('input'), {type: 'password', ariaLabel: 'Key', pattern: '[ -~]+'});
    const form = element('form', 'row', input, element('button', '', 'Open'));
    const help = 'For pirun serve, type its API key. For pirun view, open the whole address that it printed.';
    setPage('', '', card('A key is needed', remark(help), form));
    setStatus(wasWrong ? 'That key was refused.' : '');
    input.focus();
    return new Promise(give => form.addEventListener('submit', event => {
        event.preventDefault();
        give(input.value.trim());
    }));
}

async function showWhatIsServed() {
    const backend = new Backend();
    addEventListener('hashchange', () => location.reload());  // a new key, pasted into the address bar
    for (;;) {
        try {
            const listing = await backend.json('watch/clients');
            const policy = await backend.json('describe');
            setStatus('');
            if (listing.recording)
                return new RecordingPage(backend, policy, listing).chooseClient(listing.clients[0]);
            await new LivePage(backend, policy, listing.instance).run();
        } catch (problem) {
            if (problem instanceof KeyNeeded) {
                backend.key = await askForKey(Boolean(backend.key));
            } else {
                setStatus(explain(problem));
                await sleep(RETRY_MS);
            }
        }
    }
}

const report = JSON.parse(document.getElementById('report').textContent);
if (report)
    showReport(report);
else
    showWhatIsServed();
