from hypothesis import given, settings
from hypothesis import strategies as st

from compliance.watch import journal

digests = st.sampled_from([1, 2, 3])
keys = st.builds(journal.Key, st.booleans(), st.integers(0, 3), digests, digests, digests)


def page_of(calls, limit):
    page = journal.Page(limit)
    for position, key in calls:
        page.keep(key, journal.Test(position, "test"), position)
    return page


@settings(derandomize=True, max_examples=200, database=None, deadline=None)
@given(st.lists(keys, max_size=25), st.integers(1, 6), st.randoms(use_true_random=False))
def test_the_calls_kept_do_not_depend_on_order_or_split(made, limit, random):
    calls = list(enumerate(made))
    expected = page_of(calls, limit).kept
    random.shuffle(calls)
    cut = random.randint(0, len(calls))
    merged = page_of(calls[:cut], limit)
    merged.merge(page_of(calls[cut:], limit))
    assert list(merged.kept.items()) == list(expected.items())
    assert len(expected) == min(limit, len(set(made)))


def test_other_options_come_before_other_numbers_and_those_before_other_shapes():
    first = journal.Key(False, 1, 1, 1, 1)
    shape = first._replace(size=2, shapes=2)
    number = first._replace(size=3, numbers=2)
    option = first._replace(size=4, options=2)
    page = page_of(enumerate([shape, number, option, first]), 3)
    assert list(page.kept) == [first, option, number]
