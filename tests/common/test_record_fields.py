"""Python reads and writes a record's fields in the memory that kernels see."""

import pytest

from spinal.common.records import Record, Vector, as_array, field_view, table


class Hinge(Record):
    is_locked: bool
    angle_rad: float


class Door(Record):
    openings: int
    hinge: Hinge
    handle_m: Vector


def test_plain_nested_and_array_fields_write_through_to_the_table():
    doors = table(Door, 2)
    doors[1].openings, doors[1].hinge.angle_rad = 3, 0.5
    doors[1].handle_m = 1.0
    doors[1].handle_m[2] = 2.0
    assert as_array(doors)["openings"].tolist() == [0, 3]
    assert as_array(doors)["hinge"]["angle_rad"].tolist() == [0.0, 0.5]
    assert as_array(doors)["handle_m"].tolist() == [[0, 0, 0], [1, 1, 2]]


def test_a_misspelt_field_or_an_unfit_value_is_an_error():
    door = table(Door, 1)[0]
    with pytest.raises(AttributeError, match="angel_rad"):
        _ = door.hinge.angel_rad
    with pytest.raises(AttributeError, match="opening"):
        door.opening = 1
    with pytest.raises(ValueError, match="broadcast"):
        door.handle_m = [1.0, 2.0]


def test_a_view_of_a_field_follows_it_both_ways():
    door = table(Door, 2)[1]
    angle_rad, is_locked = field_view(door.hinge, "angle_rad"), field_view(door.hinge, "is_locked")
    door.hinge.angle_rad, is_locked[()] = 0.25, True
    assert angle_rad[()] == 0.25
    assert door.hinge.is_locked
