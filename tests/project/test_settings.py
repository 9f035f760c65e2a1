import pytest

from torchvitals import settings


def test_arguments_win_over_variables(monkeypatch):
    monkeypatch.setenv("OTEL_PYTHON_TORCH_STEP_OFFSET", " 7 ")
    monkeypatch.setenv("OTEL_PYTHON_TORCH_DETAIL", "False")
    monkeypatch.setenv("OTEL_PYTHON_TORCH_SUMMARY", "true")
    loaded = settings.load({"summary": False, "stall_seconds": 2})
    assert loaded == settings.Settings(step_offset=7, detail=False, summary=False, stall_seconds=2.0)


@pytest.mark.parametrize(
    ("name", "value"),
    [("STEP_OFFSET", "-1"), ("STEP_OFFSET", "1e3"), ("STALL_SECONDS", "nan"), ("DETAIL", "maybe"), ("RUNDIR", "x")],
)
def test_a_bad_or_unknown_setting_is_named_and_ignored(monkeypatch, name, value):
    monkeypatch.setenv(settings.PREFIX + name, value)
    complaints = []
    assert settings.load(complain=complaints.append) == settings.Settings()
    assert [settings.PREFIX + name in complaint for complaint in complaints] == [True]
