import threading

from sagaplan.caching import cached_property


def test_two_threads_compute_one_property_at_once_so_none_can_wait_for_another():
    both_inside, values = threading.Barrier(2, timeout=10), []

    class Path:
        @cached_property
        def id(self):
            return both_inside.wait()

    paths = [Path(), Path()]
    threads = [threading.Thread(target=lambda path=path: values.append(path.id)) for path in paths]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    assert sorted(values) == sorted(path.id for path in paths) == [0, 1]
