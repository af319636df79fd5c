from types import SimpleNamespace

from specdsl.cli import outlook


def test_a_suspend_just_after_the_start_gives_no_projection_from_one_episode(monkeypatch):
    projector = outlook.Outlook()

    def words(wall, running, ended):
        monkeypatch.setattr(outlook, "time", SimpleNamespace(monotonic=lambda: wall))
        state = SimpleNamespace(
            pause=None,
            elapsed=running,
            ended=ended,
            episodes=range(300),
            running={},
            start=SimpleNamespace(clock_speed=1),
            submissions=SimpleNamespace(calls={}),
            settled=SimpleNamespace(cost=0),
        )
        return projector.projection(state)

    assert words(100, 0, 0) == ""
    assert words(160, 0.3, 1) == ""
    assert "in about 9s" in words(160.7, 1, 30)
