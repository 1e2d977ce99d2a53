// Shows the report that is in the page, or else follows the coordinator that served it.

/* global link, Trials, JobView, ClusterView, BestsView, hasEnded */

const POLL_MS = 1000;
const LONGEST_REST_MS = 4000;
const REQUEST_TIMEOUT_MS = 30000;
// A page rests this many times as long as its last poll took, to spare the coordinator and itself.
const REST_FACTOR = 3;

const main = document.querySelector("main");
const [home, places, statusLine, problem, signIn, token, data] = [
  "home", "places", "status", "problem", "sign-in", "token", "data",
].map((id) => document.getElementById(id));

let jobView = null;
let following = new AbortController();

class Refusal extends Error {
  constructor(code, text) {
    super(text);
    this.code = code;
  }
}

async function fetchView(name, query, signal) {
  const secret = sessionStorage.getItem("token");
  const response = await fetch(`view/${name}?${new URLSearchParams(query)}`, {
    headers: secret ? { Authorization: `Bearer ${secret}` } : {},
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
  });
  const text = await response.text();
  signal.throwIfAborted();
  if (!response.ok) throw new Refusal(response.status, text.trim());
  return JSON.parse(text);
}

// A poller fetches and draws once at each call, and returns whether anything can still change.
function clusterPoller(page, signal) {
  let view = null;
  return async () => {
    const cluster = await fetchView("cluster", { page }, signal);
    view = view || new ClusterView(main, page);
    view.show(cluster);
    return true;
  };
}

// A search may read every best, so it is made once.
function bestsPoller(search, page, signal) {
  return async () => {
    const bests = await fetchView("bests", { search, page }, signal);
    new BestsView(main, search, page).show(bests);
    return false;
  };
}

// It asks only for the trials that it does not have, and draws only what has changed.
function jobPoller(id, signal) {
  const trials = new Trials();
  let after = "0";
  let shown = "";
  return async () => {
    let view;
    do {
      view = await fetchView("job", { id, after }, signal);
      trials.add(view);
      after = view.cursor;
    } while (view.more);
    const state = JSON.stringify([view.job, after]);
    jobView = jobView || new JobView(main);
    if (state !== shown) jobView.show(view, trials);
    shown = state;
    return !hasEnded(view.job);
  };
}

function pollerOf(place, signal) {
  if (place.has("job")) return jobPoller(place.get("job"), signal);
  const page = place.get("page") || "";
  return place.has("bests")
    ? bestsPoller(place.get("bests"), page, signal)
    : clusterPoller(page, signal);
}

function showProblem(text) {
  problem.textContent = text;
  problem.hidden = !text;
}

// Returns whether to try again.
function showFailure(error) {
  statusLine.textContent = "";
  if (error.code === 401 || error.code === 403) {
    showProblem(sessionStorage.getItem("token") ? `Refused: ${error.message}` : "");
    sessionStorage.removeItem("token");
    main.replaceChildren();
    signIn.hidden = false;
    token.focus();
    return false;
  }
  const lasting = error.code < 500;
  showProblem(lasting ? error.message : `No answer: ${error.message}. Trying again.`);
  return !lasting;
}

function pause(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

// Keeps the place that the address names up to date, until the next call.
async function follow() {
  following.abort();
  following = new AbortController();
  const { signal } = following;
  if (jobView) jobView.close();
  jobView = null;
  main.replaceChildren();
  signIn.hidden = true;
  statusLine.textContent = "loading";
  const poll = pollerOf(new URLSearchParams(location.hash.slice(1)), signal);
  for (let live = true; live && !signal.aborted;) {
    const start = performance.now();
    try {
      live = await poll();
      showProblem("");
      statusLine.textContent = live ? "live" : "";
    } catch (error) {
      if (signal.aborted) return;
      live = showFailure(error);
    }
    const rest = REST_FACTOR * (performance.now() - start);
    await pause(Math.min(Math.max(rest, POLL_MS), LONGEST_REST_MS));
    while (document.hidden) await pause(POLL_MS);
  }
}

function startDashboard() {
  home.href = "#";
  places.append(link({}, "Jobs and workers"), link({ bests: "" }, "Bests"));
  window.addEventListener("hashchange", follow);
  signIn.addEventListener("submit", (event) => {
    event.preventDefault();
    // A header can hold nothing else, and a token has nothing else.
    sessionStorage.setItem("token", token.value.replace(/[^!-~]/g, ""));
    token.value = "";
    follow();
  });
  follow();
}

function showReport(view) {
  const trials = new Trials();
  trials.add(view);
  jobView = new JobView(main);
  jobView.show(view, trials);
  statusLine.textContent = hasEnded(view.job) ? "report" : "report, made while the job ran";
}

// A chart's colours are painted in.
matchMedia("screen and (prefers-color-scheme: dark)").addEventListener("change", () => {
  if (jobView) jobView.redraw();
});

const report = JSON.parse(data.textContent);
if (report) showReport(report);
else startDashboard();
