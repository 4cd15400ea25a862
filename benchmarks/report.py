"""What a report of a long run costs, and how well it estimates what hardware cannot measure."""

import numpy as np

import spinal
from benchmarks.support.timing import command
from spinal.reports.analysis.digest import RunDigest
from testkit.corpus import CASES, CORPUS, policy_path
from testkit.recordings import record, rewritten

WALKER = "rl_sar_go2_himloco"


def _files(case, folder):
    spinal.write_starter(CORPUS / case / "robot.xml", folder / f"{case}.yaml", "damiao")
    return folder / f"{case}.yaml", policy_path(case, folder)


def cost(recording):
    """Measure `spinal report` from its start to its exit."""
    page = recording.with_suffix(".html")
    return command("report", recording, "-o", page)[0] | {
        "page_mb": round(page.stat().st_size / 1e6, 1),
        "recording_mb": round(recording.stat().st_size / 1e6),
    }


def report(folder, minutes=10):
    return cost(record(*_files(WALKER, folder), folder / "run.mcap", 60 * minutes))


def conversions(folder):
    """Measure `spinal convert` on a minute and on an hour of walking at 1 kHz."""
    files, found = _files(WALKER, folder), {}
    for minutes in (1, 60):
        recording = record(*files, folder / "run.mcap", 60 * minutes)
        for suffix in ("csv", "parquet", "mcap"):
            output = folder / f"converted.{suffix}"
            measured, _ = command("convert", recording, "-o", output)
            found[f"{suffix}_{minutes}_min"] = measured | {"file_mb": round(output.stat().st_size / 1e6)}
            output.unlink()
    return found


def estimates(folder):
    """Walk each policy on a curve, and compare a report's estimates, made as for hardware, with the truth."""
    found = {}
    for case in CASES:
        path, sim = folder / f"{case}.mcap", spinal.Simulation(lockstep=True, truth=True)
        with spinal.connect(*_files(case, folder), sim, record=path) as connection:
            connection.wait_for("idle")
            connection.confirm_at_rest()
            connection.arm()
            connection.wait_for("ready")
            connection.start()
            connection.command(0.7, 0, 0.2, hold=True)
            connection.wait(2)
            plant, times, touched = connection.simulator.plant, [], []
            for _ in range(400):
                connection.wait(0.01)
                times.append(connection.simulator.world.clock.now_ns / 1e9)
                touched.append(plant.model.body_weldid[plant.model.geom_bodyid[plant.data.contact.geom]])
            speed = connection.simulator.outcome().mean_velocity[0]
        run = RunDigest(rewritten(path, folder / f"{case}-hardware.mcap", hardware=True))
        feet, rows = [foot.link for foot in run.motion.legs.feet], run.motion.feet.rows()
        agreed = [
            np.isin(feet, touched[np.abs(times - row[0]).argmin()]) == row[1 + len(feet) :]
            for row in rows
            if times[0] <= row[0] <= times[-1]
        ]
        found[case] = {
            "speed_m_s": round(speed, 3),
            "estimated_m_s": round(float(run.motion.mean_velocity[0]), 3),
            "contacts_right": round(float(np.mean(agreed)), 2),
        }
    return found
