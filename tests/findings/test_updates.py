from torchvitals import names
from torchvitals.findings.active import UPDATE_SECONDS, ActiveFindings
from torchvitals.records import Finding


def test_a_warning_is_repeated_while_it_holds_and_closed_once():
    active = ActiveFindings(["slowdown", "note"])

    def told(now, *summaries, ended=False):
        active.update(
            [Finding("note", "info", "", ""), *(Finding("slowdown", "warning", text, "") for text in summaries)]
        )
        return [(event.body, event.attributes[names.FINDING_STATE]) for event in active.updates(now, ended)]

    assert told(0, "10%") == told(UPDATE_SECONDS - 1, "20%") == []
    assert told(UPDATE_SECONDS, "30%") == [("30%", "holds")]
    assert (told(300), told(301)) == ([("30%", "passed")], [])
    assert told(302, "40%", ended=True) == [("40%", "ended")]
