// Makes the page's elements. A string among their children is always text, never markup.

"use strict";

/* exported element, link, button, badge, table, twoLines, Slot, Card */

// `name` is a tag and its classes, as in "p.notice.bad". A false or empty child is left out.
function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...children.filter(Boolean));
  return made;
}

// To another place in this page.
function link(place, text) {
  return Object.assign(element("a", text), { href: `#${new URLSearchParams(place)}` });
}

function button(text, pressed, onclick) {
  const made = Object.assign(element("button", text), { onclick });
  made.setAttribute("aria-pressed", pressed);
  return made;
}

function badge(text, tone) {
  return element(`span.badge.${tone}`, text);
}

function twoLines(first, second) {
  return element("div", first, second && element("div.muted", second));
}

// A column is [its title, its cells' class, a function from an item to its cell].
function table(columns, items, isChosen = () => false) {
  const head = element("tr", ...columns.map(([title, kind]) => element(`th.${kind}`, title)));
  const body = element("tbody");
  for (const item of items) {
    const cells = columns.map(([, kind, cell]) => element(`td.${kind}`, cell(item)));
    body.append(element(isChosen(item) ? "tr.chosen" : "tr", ...cells));
  }
  return element("table", element("thead", head), body);
}

// An element that is filled again at each poll. What has not changed stays, so that a reader can
// select or click it.
class Slot {
  constructor(name) {
    this.element = element(name);
  }

  show(...children) {
    const fresh = children.filter(Boolean).map((c) => (c instanceof Node ? c : new Text(c)));
    const old = [...this.element.childNodes];
    old.slice(fresh.length).forEach((node) => node.remove());
    fresh.forEach((node, i) => {
      if (i >= old.length) this.element.append(node);
      else if (!node.isEqualNode(old[i])) old[i].replaceWith(node);
    });
  }
}

// A titled section, whose `content` is a Slot.
class Card {
  constructor(id, { half = false, content = "div" } = {}) {
    this.title = new Slot("h2");
    this.caption = new Slot("p.caption");
    this.content = new Slot(content);
    const parts = [this.title, this.caption, this.content].map((slot) => slot.element);
    this.element = element(half ? "section.card.half" : "section.card", ...parts);
    this.element.id = id;
  }

  show(title, caption, ...content) {
    this.title.show(title);
    this.caption.show(caption);
    this.content.show(...content);
  }
}
