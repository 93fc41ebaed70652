import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from poseidon_lab.views.graph_layout import lay_out

NODE_HEIGHT = 10
LANE_HEIGHT = 2


@st.composite
def graphs(draw):
    """Return the inputs and each operation's operands. The nodes are numbers, and those below 0 are inputs."""
    operands = {}
    for node in range(draw(st.integers(1, 10))):
        operands[node] = draw(st.lists(st.integers(-3, node - 1), min_size=1, max_size=3))
    inputs = sorted({source for sources in operands.values() for source in sources if source < 0})
    return inputs, operands


@settings(max_examples=40)
@given(graphs())
def test_each_operand_reaches_its_user_from_the_left_and_nothing_overlaps(graph):
    inputs, operands = graph
    layout = lay_out(inputs, operands, node_height=NODE_HEIGHT, lane_height=LANE_HEIGHT)
    assert sorted(vertex.node for vertex in layout.nodes) == [*inputs, *operands]
    assert all(end.column == start.column + 1 for start, end in layout.edges)
    arrivals = {(start.node, end.node) for start, end in layout.edges if end in layout.nodes}
    assert arrivals == {(source, user) for user, sources in operands.items() for source in sources}

    def size(vertex):
        return NODE_HEIGHT if vertex in layout.nodes else LANE_HEIGHT

    for first, second in itertools.combinations(layout.heights, 2):
        if first.column == second.column:
            assert abs(layout.heights[first] - layout.heights[second]) >= (size(first) + size(second)) / 2


def test_two_chains_that_are_given_crosswise_do_not_cross():
    operands = {"f": ["b"], "g": ["a"]}
    layout = lay_out(["a", "b"], operands, node_height=NODE_HEIGHT, lane_height=LANE_HEIGHT)
    assert all(layout.heights[start] == layout.heights[end] for start, end in layout.edges)
