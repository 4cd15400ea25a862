// Creates the parts of the page, and passes each status to them.
import { showLost, showStatus } from "./header.js";
import { Commander } from "./commander.js";
import { CommandValues } from "./command_values.js";
import { Controls } from "./controls.js";
import { byId, setProperties } from "./dom.js";
import { estopHooks } from "./estop.js";
import { Charts } from "./charts.js";
import { Joints } from "./joints.js";
import { controlMessage } from "./messages.js";
import { Connection } from "./connection.js";
import { Policies } from "./policies.js";
import { showRecording } from "./recordings.js";
import { RobotView } from "./robot_view.js";
import { Sticks } from "./sticks.js";
import { Tuning } from "./tuning.js";

let robot = null, status = null, receivedAt = 0, isLoggedOut = false;

const connection = new Connection({
  open(found) {
    isLoggedOut = false;
    if (found.run !== robot?.run) [charts, joints].forEach((part) => part.setRobot(found));
    robot = found;
    robotView.fetch(robot.run);
  },
  status(received) {
    status = received;
    receivedAt = performance.now();
    showStatus(status);
    showControls();
    charts.show(status);
    joints.show(status);
    showRecording(status);
    robotView.show(robot.joints.map((name) => status.joints[name]?.position_rad), status.orientation, status.target_m, status.target_orientation);
  },
  refused(refusal) {
    // A command that crosses a stop is refused, which needs no remark.
    if (!["lease", "state"].includes(refusal.code) && commander.hasJustCommanded) controlMessage.onFailure("The command")(refusal);
  },
  lost(error) {
    isLoggedOut = error?.code === "token";
    commander.lose("the connection was lost");
    showAge();
  },
});
const commander = new Commander(connection, showControls);
const controls = new Controls(commander);
const policies = new Policies(commander);
const tuning = new Tuning(commander);
const sticks = new Sticks(() => commander.steer(sticks.shares));
const commandValues = new CommandValues(commander);
const robotView = new RobotView();
const charts = new Charts();
const joints = new Joints((name) => charts.selectJoint(name));
Object.assign(estopHooks, { lease: () => commander.lease, request: (body) => connection.request(body) });

function showControls() {
  if (!status) return;
  const walks = status.steerable && !status.target_m;
  commander.lastStatus = status;
  const mayCommand = connection.isLive && Boolean(commander.lease) && status.state === "running";
  sticks.enabled = walks && mayCommand;
  commandValues.show(status, mayCommand);
  setProperties(byId("drive"), { hidden: !walks });
  setProperties(charts.command.root, { hidden: !walks });
  controls.show(status, robot, connection.isLive);
  policies.show(status, connection.isLive);
  tuning.show(status, robot, connection.isLive);
}

function showAge() {
  showLost(status, (performance.now() - receivedAt) / 1000, isLoggedOut);
}

setInterval(() => document.body.dataset.connection === "lost" && showAge(), 1000);
