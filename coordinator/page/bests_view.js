// The dashboard's page of all that has a best, with a box to search it.

/* global element, link, table, twoLines, Card, secondsText, dateText, targetCell */
/* exported BestsView */

const BEST_COLUMNS = [
  // Only a record with an owner can have a job here, since others were imported.
  ["Workload", "text", ({ name, shapes, owner, job_id: job }) => twoLines(
    owner ? link({ job }, name) : name, shapes)],
  ["Target", "text", ({ target }) => targetCell(target)],
  ["Time", "number", (record) => secondsText(record.shown_seconds)],
  ["Owner", "name", (record) => record.owner],
  ["Found", "short", (record) => record.create_time && dateText(record.create_time)],
];

class BestsView {
  // `search` is the words to look for, and `page` the token of a page, or "" for the newest.
  constructor(parent, search, page) {
    Object.assign(this, { search, page });
    const words = Object.assign(element("input"),
      { type: "search", value: search, placeholder: "Name, parameter, shape, target or owner" });
    words.setAttribute("aria-label", "Search");
    const form = element("form.search", words, element("button", "Search"));
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      location.hash = new URLSearchParams({ bests: words.value });
    });
    this.card = new Card("bests", { content: "div.wide" });
    this.card.caption.element.after(form);
    parent.replaceChildren(this.card.element);
    document.title = "Bests – hone";
    words.focus();
  }

  show({ records, next_page_token: older }) {
    const here = { bests: this.search };
    this.card.show("Bests", "The fastest confirmed kernel of each workload on each target.",
      records.length > 0
        ? table(BEST_COLUMNS, records)
        : element("p.empty", this.search ? "No best has all those words." : "No bests yet."),
      (this.page || older) && element("nav",
        this.page && link(here, "Newest bests"),
        older && link({ ...here, page: older }, "Older bests")));
  }
}
