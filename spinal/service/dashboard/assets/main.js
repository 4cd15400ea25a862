// Joins the parts of the page to the link.
import { showLost, showStatus } from "./banner.js";
import { Commander } from "./commander.js";
import { Controls } from "./controls.js";
import { byId, set } from "./dom.js";
import { extras } from "./estop.js";
import { Figures } from "./figures.js";
import { Joints } from "./joints.js";
import { Link } from "./link.js";
import { Policies } from "./policies.js";
import "./recordings.js";
import { Stage } from "./stage.js";
import { Sticks } from "./sticks.js";
import { toast } from "./toast.js";

let robot = null, status = null, heardAt = 0, isLoggedOut = false;

const link = new Link({
  open(found) {
    isLoggedOut = false;
    if (found.run !== robot?.run) [figures, joints].forEach((part) => part.load(found));
    robot = found;
    stage.fetch(robot.run);
  },
  status(news) {
    [status, heardAt] = [news, performance.now()];
    showStatus(status);
    showControls();
    figures.show(status);
    joints.show(status.joints);
    stage.show(robot.joints.map((name) => status.joints[name]?.position_rad), status.orientation, status.target_m);
  },
  refused({ code, message }) {
    // A command that crosses a stop is refused, which needs no remark.
    if (code !== "lease" && code !== "state" && sticks.shares.some(Boolean)) toast(message);
  },
  lost(error) {
    isLoggedOut = error?.code === "token";
    commander.release();
    showAge();
  },
});
const commander = new Commander(link, showControls), controls = new Controls(commander), policies = new Policies(commander);
const sticks = new Sticks(() => commander.steer(sticks.shares));
const stage = new Stage(), figures = new Figures(), joints = new Joints((name) => figures.pick(name));
Object.assign(extras, { lease: () => commander.lease, ask: (order) => link.ask(order) });

function showControls() {
  if (!status) return;
  const walks = status.steerable && !status.target_m;
  commander.declared = status;
  sticks.enabled = walks && link.live && Boolean(commander.lease) && status.state === "running";
  set(byId("drive"), { hidden: !walks });
  set(figures.command.root, { hidden: !walks });
  controls.show(status, robot, link.live);
  policies.show(status, link.live);
}

function showAge() {
  showLost(status, (performance.now() - heardAt) / 1000, isLoggedOut);
}

setInterval(() => document.body.dataset.link === "lost" && showAge(), 1000);
