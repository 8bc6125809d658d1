"""The bounded cache."""

from feedline.memo import Memo


def test_a_memo_never_outgrows_its_bound_and_keeps_the_latest():
    memo, sizes = Memo(3), []
    for number in range(7):
        memo[number] = -number
        sizes.append(len(memo))
        assert memo[number] == -number
    assert sizes == [1, 2, 3, 1, 2, 3, 1]
