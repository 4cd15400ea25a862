// Plays a recorded run. It follows scene.js in one module.
document.querySelectorAll(".player").forEach((player) => {
  const { playbacks, style, span, begin, phases } = Pages.read(player.dataset.player);
  const [button, slider, clock, speed] = player.querySelector(".controls").children;
  const PLACE = 0, TURN = 3, AIM = 7, TARGET = 10, PHASE = 13, ANGLES = 14; // columns of a frame
  const camera = { azimuth: style.azimuth, elevation: style.elevation };
  let now = begin, playing = 0;

  function frameAt({ times, frames }) {
    const index = Math.max(0, times.findLastIndex((time) => time <= now + 1e-6)), width = frames.length / times.length;
    return Array.from(frames.subarray(index * width, (index + 1) * width));
  }

  function draw(playback) {
    const frame = frameAt(playback), target = frame.slice(TARGET, PHASE);
    const poses = pose(playback, { place: frame.slice(PLACE, TURN), turn: frame.slice(TURN, AIM) }, frame.slice(ANGLES));
    const view = { ...camera, azimuth: camera.azimuth + playback.heading, aim: frame.slice(AIM, TARGET) };
    playback.scene.draw(poses, view, isNaN(target[0]) ? null : target);
    const ghost = playback.ghost && frameAt({ times: playback.times, frames: playback.ghost });
    if (ghost && !isNaN(ghost[0])) {
      playback.scene.ghost(pose(playback, { place: ghost.slice(PLACE, TURN), turn: ghost.slice(TURN, AIM) }, ghost.slice(AIM)));
    }
    const state = now > playback.times.at(-1) + 0.05 ? "ended" : phases[frame[PHASE]];
    playback.caption.textContent = playback.label ? `${playback.label}: ${state}` : state;
  }

  function show(time = now) {
    slider.value = now = Math.min(Math.max(time, span[0]), span[1]);
    clock.textContent = `${now.toFixed(2)} s`;
    playbacks.forEach(draw);
  }

  function play(before) {
    playing = requestAnimationFrame(() => {
      const time = performance.now();
      show(now + (Math.min(time - before, 250) / 1000) * speed.value);
      now < span[1] ? play(time) : pause();
    });
  }

  function pause() {
    cancelAnimationFrame(playing);
    playing = 0;
    button.textContent = "Play";
  }

  for (const playback of playbacks) {
    const pane = player.querySelector(".stage").appendChild(document.createElement("div"));
    playback.scene = new Scene(pane.appendChild(document.createElement("canvas")), playback, style);
    playback.caption = pane.appendChild(document.createElement("span"));
    orbit(playback.scene.canvas, camera, show);
  }
  [slider.min, slider.max] = span;
  slider.oninput = () => show(Number(slider.value));
  button.onclick = () => {
    if (playing) return pause();
    // A report of a stop opens on that moment, and then plays how it came about.
    if (begin > 0 && Math.abs(now - begin) < slider.step) now = Math.max(span[0], begin - 2);
    else if (span[1] - now < 2 * slider.step) now = span[0]; // the slider's last step is short of the end
    button.textContent = "Pause";
    play(performance.now());
  };
  addEventListener("timepicked", ({ detail }) => show(detail));
  addEventListener("timezoomed", ({ detail: [from, to, moment] }) => show(moment ?? Math.min(Math.max(now, from), to)));
  new ResizeObserver(() => show()).observe(player);
});
