"""What each node declares about itself."""

import pytest
from stored_pipelines import with_code, without_code

from feedline.engine.plan.node import NOT_STORED, OPERATORS, Plan, Unary, node
from feedline.engine.plan.traits import Drains, Selects
from feedline.engine.plan.tree import own_seed, walk
from feedline.engine.state.seeds import Seed
from feedline.serialization import catalog
from feedline.tags import tag_of


def kinds_of(base):
    return {base}.union(*map(kinds_of, base.__subclasses__()))


def test_each_node_that_can_be_built_has_declared_a_tag_and_its_traits():
    catalog.classes()  # which imports every operator
    own = {kind for kind in kinds_of(Plan) if kind.__module__.startswith("feedline")}
    assert len(own) > 70
    assert {kind for kind in own if not kind.__subclasses__()} - set(OPERATORS) == set()


@pytest.mark.parametrize("traits", [{"selects": Selects.BY_POSITION}, {"drains": Drains.ALWAYS}])
def test_a_node_that_lacks_a_trait_is_refused(traits):
    with pytest.raises(TypeError, match="Half must declare its op, selects and drains"):

        @node(NOT_STORED, op="half", **traits)
        class Half(Unary):
            pass


def test_two_nodes_cannot_have_one_tag():
    with pytest.raises(ValueError, match="the tag 'Take' is taken"):

        @node("Take", op="other", selects=Selects.BY_POSITION, drains=Drains.ALWAYS)
        class Other(Unary):
            pass


def test_each_sample_has_the_inputs_and_the_seed_that_it_declares(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = [each for ds in (without_code() | with_code()).values() for each in walk(ds._plan)]
    assert len({tag_of(type(each)) for each in nodes}) > 60
    for each in nodes:
        values = catalog.arguments_of(each, tag_of(type(each))).values()
        parts = [part for value in values for part in (value if type(value) is tuple else [value])]
        assert list(each.inputs()) == [part for part in parts if isinstance(part, Plan)]
        assert own_seed(each) is next((part for part in parts if isinstance(part, Seed)), None)
