import * as budget from "./budget.js";
import * as cameras from "./cameras.js";
import { Fault, ask, byId, repeat, say } from "./common.js";
import * as visits from "./history.js";
import * as plots from "./plots.js";

const STATE_EVERY_MS = 500, STALE_MS = 2500;
const signIn = byId("sign-in"), main = document.querySelector("main");
let heard = -Infinity, isLive = false;

function showConnection(text, notice = "") {
  say(byId("connection"), text);
  isLive = !notice;
  byId("connection").className = isLive ? "pill up" : "pill";
  main.classList.toggle("stale", !isLive);
  if (!isLive) {
    cameras.showOutage(notice);
    visits.forget();
  }
}

function showState(state) {
  const { status } = state;
  if (!isLive) budget.clearReply();
  [signIn.hidden, main.hidden, heard] = [true, false, performance.now()];
  showConnection("live");
  say(byId("about"), `${status.board} \u00b7 ${status.model}`);
  cameras.show(state);
  budget.show(state);
  plots.add(status);
  visits.follow(state.history);
}

function askForToken() {
  if (!signIn.hidden) return;
  say(byId("sign-in-reply"), main.hidden ? "" : "The token has changed. Sign in with the new one.");
  [signIn.hidden, main.hidden] = [false, true];
  byId("enlarged").close();
  showConnection("signed out", "Signed out");
  signIn.elements.token.focus();
}

async function poll() {
  const changes = budget.changes();
  try {
    const state = await ask("state");
    if (changes === budget.changes()) showState(state); // or it may be from before a change
  } catch (fault) {
    if (!(fault instanceof Fault)) throw fault;
    if (fault.status === 401) askForToken();
    else showConnection("no connection", `${fault.message} Trying again.`);
  }
  plots.draw();
}

async function offer(token) {
  try {
    await ask("sign-in", { body: token });
    signIn.reset();
    say(byId("sign-in-reply"), "");
    await poll();
  } catch (fault) {
    askForToken();
    say(byId("sign-in-reply"), fault.message);
  }
}

signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  offer(signIn.elements.token.value);
});

// A server that hangs gives no error for a long time, and a hidden tab has not asked.
setInterval(() => {
  if (isLive && performance.now() - heard > STALE_MS) showConnection("waiting", "Waiting for foveate");
}, STATE_EVERY_MS);

const pasted = location.href.match(/[?&]token=(.*)/s)?.[1];
history.replaceState(null, "", location.pathname);
budget.start(showState);
await poll();
if (pasted && !signIn.hidden) await offer(pasted); // the server never saw what follows a #
repeat(poll, STATE_EVERY_MS);
