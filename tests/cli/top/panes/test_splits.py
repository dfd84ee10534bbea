from hypothesis import given
from hypothesis import strategies as st
from textual.geometry import Region

from orca_fleet.top.panes import splits
from orca_fleet.top.panes.splits import Split

TREES = st.recursive(
    st.builds(object),
    lambda parts: st.builds(Split, st.booleans(), parts, parts, st.floats(0, 1)),
    max_leaves=6,
)


def rooms(tree, room):
    return {part: region for part, region in splits.place(tree, room) if not isinstance(part, Split)}


@given(TREES, st.integers(0, 40), st.integers(0, 20))
def test_panes_and_lines_fill_the_room_and_none_is_too_small(tree, more_columns, more_rows):
    width, height = splits.least(tree)
    room = Region(30, 0, width + more_columns, height + more_rows)
    panes = list(rooms(tree, room).values())
    lines = [part.edge(region) for part, region in splits.place(tree, room) if getattr(part, "beside", False)]

    cells = [(x, y) for each in panes + lines for x in each.column_range for y in each.line_range]
    assert sorted(cells) == [(x, y) for x in room.column_range for y in room.line_range]
    assert all(each.width >= splits.LEAST_COLUMNS and each.height >= splits.LEAST_ROWS for each in panes)


def test_a_pane_grows_and_all_are_evened_out():
    tree, room = Split(True, "a", Split(True, "b", "c")), Region(0, 0, 122, 30)
    splits.even_out(tree)
    assert [region.width for region in rooms(tree, room).values()] == [40, 40, 40]
    splits.grow(tree, room, "c", beside=True, cells=4)
    assert [region.width for region in rooms(tree, room).values()] == [40, 36, 44]
    assert splits.leaves(splits.without(tree, tree.second.first)) == ["a", "c"]
