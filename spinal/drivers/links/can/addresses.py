"""Checks that the drives of one CAN bus neither share an ID nor disturb each other."""

from collections.abc import Iterator

from spinal.drivers.links.link import DriveConfig, LinkConfig


def address_problems(config: LinkConfig) -> Iterator[str]:
    """Yield each reason why these drives cannot share the bus."""
    owners: dict[int, str] = {}
    for drive in config.drives:
        for field, can_id, owner in _claimed_ids(drive):
            if (other := owners.setdefault(can_id, owner)) != owner:
                value = drive.id if field == "id" else drive.reply_id
                where = f"joints.{drive.joint}.{field}"
                yield f"{where}: {value} on bus {config.name} is also {other}; change one"
        first = config.drives[0]
        if drive.family.needs_fd != first.family.needs_fd:
            reason = "would carry CAN FD past classic drives, which jam it"
            if drive.family.has_fd and first.family.has_fd and config.data_bitrate:
                reason = "would need two bit timings for CAN FD"
            yield (
                f"joints.{drive.joint}.bus: {config.name} {reason}; "
                f"give {drive.family.name} and {first.family.name} a bus each"
            )
    receivers = {kind: drive for drive in config.drives for kind in drive.family.needs}
    for drive in config.drives:
        for kind in drive.family.mishears:
            if receiver := receivers.get(kind):
                yield (
                    f"joints.{drive.joint}.bus: on {config.name}, it would obey frames meant for "
                    f"{receiver.joint}; give {drive.family.name} and {receiver.family.name} a bus each"
                )


def _claimed_ids(drive: DriveConfig) -> Iterator[tuple[str, int, str]]:
    """Yield each CAN ID that a drive uses: the field that sets it, the ID, and its owner."""
    for can_id in drive.family.claimed_ids(drive.id):
        yield "id", can_id, f"joints.{drive.joint}.id"
    if drive.family.replies == "own":
        yield "reply_id", drive.reply_id, f"joints.{drive.joint}.reply_id"
    elif drive.family.replies == "shared" and drive.reply_id != drive.id:
        yield "reply_id", drive.reply_id, f"the reply ID of the {drive.family.name} drives"
