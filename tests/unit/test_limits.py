import threading

from imgbuild.support.limits import deadline


def test_work_that_a_deadline_stops_sees_why_at_once(monkeypatch):
    monkeypatch.setenv("IMGBUILD_BUILD_TIMEOUT", "1")
    stopped, looked = threading.Event(), threading.Event()

    def stop():  # the worst order: it returns only after the work has woken and looked
        stopped.set()
        looked.wait()

    with deadline("BUILD", stop) as expired:
        assert stopped.wait(60)
        assert expired.is_set()
        looked.set()


def test_work_that_ends_in_time_is_never_stopped(monkeypatch):
    monkeypatch.setenv("IMGBUILD_BUILD_TIMEOUT", "1")
    stopped = threading.Event()
    with deadline("BUILD", stopped.set) as expired:
        pass
    assert not stopped.wait(1.5) and not expired.is_set()
