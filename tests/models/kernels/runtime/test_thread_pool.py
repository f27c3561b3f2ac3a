from threading import Event, get_ident

import pytest

from neurond_models.kernels.runtime.thread_pool import AffinityThreadPool


def test_free_thread_takes_the_remaining_items_and_results_keep_their_order():
    last_item_started = Event()
    thread_ids = {}

    def compute_square(item):
        thread_ids[item] = get_ident()
        if item == 0:
            assert last_item_started.wait(60)
        if item == 4:
            last_item_started.set()
        return item**2

    with AffinityThreadPool(2) as thread_pool:
        assert thread_pool.map_with_caller(compute_square, range(5), thread_count=2) == [0, 1, 4, 9, 16]
    assert thread_ids.pop(0) not in thread_ids.values()


def test_error_of_the_first_item_is_raised_even_if_a_later_item_fails_earlier():
    second_item_started = Event()

    def raise_error(item):
        if item == 0:
            second_item_started.wait(60)
        second_item_started.set()
        raise IndexError(f"item {item}")

    with AffinityThreadPool(2) as thread_pool, pytest.raises(IndexError, match="item 0"):
        thread_pool.map_with_caller(raise_error, range(2))
