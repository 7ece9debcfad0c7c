// Building blocks. Strings only ever become text nodes, so no prompt or name can turn into markup.

// Children are elements or strings; null and false are left out.
function element(tag, className, ...children) {
    const made = document.createElement(tag);
    if (className)
        made.className = className;
    made.append(...children.filter(Boolean));
    return made;
}

function card(title, ...children) {
    return element('section', '', element('h2', '', title), ...children);
}

function remark(words) {
    return element('p', 'quiet', words);
}

function notice(kind, label, message) {
    return element('p', `notice ${kind}`, element('strong', '', label), ` ${message}`);
}

function button(label, action) {
    const made = element('button', '', label);
    made.addEventListener('click', action);
    return made;
}

function captioned(picture, caption) {
    return element('figure', '', picture, element('figcaption', '', caption));
}

// A button for each choice. They are kept between updates, as replacing one would lose a click on it.
class Tabs {
    constructor(choose) {
        this.choose = choose;
        this.buttons = new Map();
        this.element = element('nav', 'row tabs');
    }

    // `labels` is a Map from each choice to its text.
    update(labels, chosen) {
        for (const [choice, tab] of this.buttons) {
            if (!labels.has(choice)) {
                tab.remove();
                this.buttons.delete(choice);
            }
        }
        for (const [choice, label] of labels) {
            if (!this.buttons.has(choice))
                this.buttons.set(choice, this.element.appendChild(button('', () => this.choose(choice))));
            const tab = this.buttons.get(choice);
            if (tab.textContent !== label)
                tab.textContent = label;
            tab.setAttribute('aria-pressed', choice === chosen);
        }
    }
}

function setPage(title, subtitle, ...children) {
    document.title = `pirun ${title}`;
    document.getElementById('title').textContent = title;
    document.getElementById('subtitle').textContent = subtitle;
    document.querySelector('main').replaceChildren(...children.filter(Boolean));
}

// An empty string hides it.
function setStatus(words) {
    const status = document.getElementById('status');
    if (status.textContent !== words)
        status.textContent = words;
    status.hidden = !words;
}

// Three significant digits, or all the whole ones.
function formatNumber(value) {
    if (!Number.isFinite(value))
        return '–';
    const size = Math.abs(value);
    if (size >= 1e6 || (size > 0 && size < 1e-3))
        return value.toExponential(2);
    return size >= 100 ? value.toFixed(0) : String(Number(value.toPrecision(3)));
}

function formatShare(share) {
    return Number.isFinite(share) ? `${formatNumber(100 * share)} %` : '–';
}

function counted(count, noun) {
    return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

function sleep(milliseconds) {
    return new Promise(wake => setTimeout(wake, milliseconds));
}
