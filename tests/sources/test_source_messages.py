"""What feedline says about a faulty source."""

import numpy as np
import pytest

import feedline as fl


class Sorting(fl.extend.IndexedSource):
    def __len__(self):
        return 9

    def take(self, indices):
        return np.sort(indices)


def test_check_source_says_which_row_came_instead():
    with pytest.raises(AssertionError, match=r"it gave 0 as row (\d), but plain reading gives \1"):
        fl.testing.check_source(Sorting())


def test_check_source_keeps_a_sources_own_assertion():
    class Asserting(Sorting):
        def take(self, indices):
            raise AssertionError

    with pytest.raises(AssertionError, match=r"it raised AssertionError\(\) in take") as raised:
        fl.testing.check_source(Asserting())
    assert raised.value.__cause__


@pytest.mark.parametrize(("divisor", "warnings"), [(1, 1), (0, 0)])
def test_a_failing_getitems_warns_once_unless_an_item_is_to_blame(caplog, divisor, warnings):
    class Items(list):
        def __getitem__(self, index):
            return index // divisor

        def __getitems__(self, indices):
            raise NameError("typo")

    items = fl.Dataset.from_sequence(Items(range(100))).ignore_errors()
    assert len(list(items)) == len(list(items)) == 100 * divisor
    assert caplog.text.count("__getitems__ raised NameError('typo')") == warnings


def test_batch_names_a_missing_key():
    samples = fl.Dataset.from_sequence([{"a": 1, "b": 2}, {"a": 1}])
    with pytest.raises(ValueError, match="element 0 has 'b', but element 1 lacks it"):
        list(samples.batch(2))
