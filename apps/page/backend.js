// Asks the program that served this page, and nobody else. apps/page/snapshot.h has the form of a snapshot.

const PATIENCE_MS = 30000;

class KeyNeeded extends Error {}
class Refusal extends Error {}  // with the program's own words

class Backend {
    // A key may follow `#key=` in the address, which a browser never sends.
    constructor() {
        this.key = new URLSearchParams(location.hash.slice(1).replaceAll('+', '%2B')).get('key');
    }

    async get(path) {
        const headers = this.key ? {Authorization: `Api-Key ${this.key}`} : {};
        const response = await fetch(path, {headers, signal: AbortSignal.timeout(PATIENCE_MS)});
        if (response.status === 401)
            throw new KeyNeeded();
        if (!response.ok)
            throw new Refusal(await response.text());
        return response;
    }

    async json(path) {
        return (await this.get(path)).json();
    }

    async bytes(path) {
        return (await this.get(path)).arrayBuffer();
    }

    async snapshot(path) {
        const bytes = new Uint8Array(await this.bytes(path));
        const end = bytes.indexOf(0);
        const snapshot = JSON.parse(new TextDecoder().decode(bytes.subarray(0, end)));
        let rest = bytes.subarray(end + 1);
        for (const picture of snapshot.pictures) {
            picture.planes = rest.subarray(0, 3 * picture.size ** 2);
            rest = rest.subarray(picture.planes.length);
        }
        return snapshot;
    }
}

// What went wrong with a request, for the status line.
function explain(problem) {
    if (problem instanceof Refusal)
        return problem.message;
    return `pirun does not answer, so what is shown may be out of date. (${problem.message})`;
}
