"""Many doubts at once: a selection or a file, its preview, and a result for each row."""

import csv
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import kubeffect
from benchmarks.filling import store_copies
from benchmarks.processes import megabytes
from kubeffect.core.effects.keys import effect_name
from kubeffect.inbox.batches import MAX_ROWS
from kubeffect.store.protocol import EffectQuery
from tests.inbox.sites import desk, everywhere, faulty, sites, slowly_everywhere
from tests.support.waiting import eventually

__all__ = ["desk", "faulty", "sites"]

NOT_RECORDED = "“It happened” is not recorded for"
ODD_KEYS = ["=1+1", "'@x", "007", 'a,"b";-1', "two\nlines\\n", " é\u202e ", "<b>&amp;"]
WAITING_WORKER = """
import sys, kubeffect

kubeffect.protect(sys.argv[1], key="{payment}")(lambda payment, amount: input())(sys.argv[2], 5)
"""


def finished(page):
    return eventually(lambda: not (now := page.reload()).all("progress") and now, timeout=600)


def select(desk, page, keys, button="Preview", **typed):
    names = {effect_name(key) for key in keys}
    boxes = [box["value"] for box in page.all("input", name="effect")]
    ticked = [value for value in boxes if value.split("/")[1] in names]
    assert len(ticked) == len(keys), page
    done = page.submit(button, effect=ticked, **typed)
    return finished(done) if button == "Preview" and done.status == 200 else done


def table(page):
    return list(csv.DictReader(io.StringIO(page.response.content.decode("utf-8-sig"), newline="")))


def upload(desk, rows, **typed):
    if not isinstance(content := rows, bytes):
        writer = csv.DictWriter(text := io.StringIO(), rows[0])
        writer.writeheader()
        writer.writerows(rows)
        content = text.getvalue().encode()
    page = desk.person.open("/bulk").submit("Preview", file=("filled.csv", content), **typed)
    return finished(page) if page.status == 200 else page


def record(preview, **ticks):
    return finished(preview.submit("Record", **ticks))


def statuses(page):
    return {row["name"]: row["status"] for row in table(page.follow("Download the results"))}


@everywhere
def test_a_selection_is_written_only_when_confirmed_and_only_once(desk):
    *chosen, left = keys = [desk.doubt(acted=False) for _ in range(3)]

    preview = select(desk, desk.queue(*keys), chosen, outcome="failed", reason="statement")

    assert "2 to be recorded" in preview
    for key in keys:
        desk.assert_refused(key)
    with ThreadPoolExecutor() as pool:
        assert all("2 recorded" in done for done in pool.map(record, [preview] * 2))
    desk.call(chosen[0])
    desk.doubt(chosen[1])
    assert "2 recorded" in record(preview)
    desk.assert_refused(chosen[1])
    desk.assert_refused(left)
    assert [desk.provider.count(key) for key in keys] == [1, 1, 0]


@slowly_everywhere
def test_a_file_goes_down_and_up_with_any_key(desk):
    keys = [desk.doubt(key + desk.sees) for key in ODD_KEYS]
    *filled, _ = rows = table(
        eventually(
            lambda: (
                len(table(file := desk.person.open("/doubts.csv", action=desk.name))) == 7 and file
            )
        )
    )

    assert [row["name"] for row in rows] == [effect_name(key) for key in keys]
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for r in rows for cell in r.values())
    for index, row in enumerate(filled):
        # Half are found by their key alone.
        row |= {"outcome": "committed", "result": f"re_{index}"} | (
            {"name": ""} if index % 2 else {}
        )
    preview = upload(desk, rows, reason="statement")
    done = record(preview)

    assert "1 without an outcome" in preview
    assert statuses(done) == {effect_name(key): "recorded" for key in keys[:-1]}
    assert [desk.call(key) for key in keys[:-1]] == [f"re_{index}" for index in range(6)]
    desk.assert_refused(keys[-1])
    assert len(desk.provider.writes) == len(keys)
    assert "6 already so" in upload(desk, rows, reason="statement")


@everywhere
def test_a_record_that_changes_after_the_preview_is_skipped_with_its_reason(desk):
    found, retried, same, _ = keys = [desk.doubt(acted=False) for _ in range(4)]
    preview = select(desk, desk.queue(*keys), keys, outcome="failed", reason="statement")
    desk.evidence(found, "present", result="re_1")
    desk.refute(retried)
    desk.catch_up(desk.doubt(retried))
    desk.refute(same)

    done = record(preview)

    expected = ["skipped", "skipped", "already so", "recorded"]
    assert statuses(done) == dict(zip(map(effect_name, keys), expected, strict=True))
    assert "timeline has a new entry: The provider shows it." in done
    assert desk.call(found) == "re_1"
    desk.assert_refused(retried)


@slowly_everywhere
def test_a_word_that_a_failed_call_happened_stops_a_second_payment(desk):
    early, late = keys = [desk.doubt(), desk.doubt()]
    desk.queue(*keys)
    said = {"outcome": "committed", "result": "re_1"}
    rows = [row | said for row in table(desk.person.open("/doubts.csv", action=desk.name))]
    desk.refute(early)
    preview = upload(desk, rows, reason="statement")
    desk.refute(late)

    done = record(preview, warnings_read=True)

    for key in keys:
        desk.assert_refused(key)
    assert "it becomes a conflict" in preview
    assert "is not stored" not in preview
    assert list(statuses(done).values()) == ["now a conflict"] * 2
    assert NOT_RECORDED not in done
    desk.catch_up(*keys)
    assert "2 skipped" in upload(desk, rows, reason="statement")


def test_a_word_that_it_happened_is_never_skipped_quietly(desk):
    queue = desk.queue(key := desk.doubt())
    desk.refute(key)
    desk.call(key)

    preview = select(desk, queue, [key], outcome="committed", reason="statement")

    assert NOT_RECORDED in preview
    assert "it has happened twice" in preview
    assert "1 skipped" in preview


def test_a_word_that_it_must_not_be_tried_again_is_never_skipped_quietly(desk):
    """The customer may have been paid by hand, and the key is now free."""
    queue = desk.queue(key := desk.doubt(acted=False))
    preview = select(desk, queue, [key], outcome="permanent", reason="paid by hand")
    desk.refute(key)

    done = record(preview)

    assert "is not recorded" not in preview
    assert "must not be tried again” is not recorded for 1" in done
    desk.open(key).submit("Record the decision", outcome="permanent", reason="paid by hand")
    with pytest.raises(kubeffect.EffectError, match="paid by hand"):
        desk.call(key)
    assert desk.provider.count(key) == 0


def test_a_selection_is_as_strict_as_a_page_and_warns_of_a_live_worker(desk):
    with desk.paused(lapsed=True) as key:
        queue = desk.queue(key)
        preview = select(desk, queue, [key], outcome="failed", reason="nothing there")
        assert "may still send" in preview
        assert preview.submit("Record").status == 422
        desk.worker(key, "was heard from")

        stale = select(desk, queue, [key], outcome="failed", reason="nothing there")

        assert "worker was heard from" in stale
        assert "1 skipped" in record(preview, warnings_read=True)
        desk.assert_refused(key)


@slowly_everywhere
@pytest.mark.parametrize("news", ["was heard from", "has ended"])
def test_a_file_frees_no_key_whose_worker_may_have_sent_since_the_download(desk, news):
    with desk.paused(lapsed=True) as key:
        desk.catch_up(key)
        desk.queue(key)
        (row,) = eventually(lambda: table(desk.person.open("/doubts.csv", action=desk.name)))
        row["outcome"] = "failed"
        assert "1 to be recorded" in upload(desk, [row], reason="nothing there")
        desk.worker(key, news)

        preview = upload(desk, [row], reason="nothing there")

        assert "1 skipped" in preview
        assert f"worker {news}" in preview
        assert "stamp or its attempt was changed" in upload(
            desk, [row | {"stamp": "1.2"}], reason="nothing there"
        )
        desk.assert_refused(key)


def test_a_worker_that_dies_on_this_machine_takes_no_warning_with_it(desk):
    """It may have sent the call since they looked, and its record shows no change."""
    desk.policy(lease="1h")
    command = sys.executable, "-c", WAITING_WORKER, desk.name, (key := desk.key())
    with subprocess.Popen(command, env=desk.space.environment(), stdin=subprocess.PIPE) as worker:
        eventually(lambda: desk.space.effect(key))
        lapsed = {"status": {"leaseExpiresAt": "2020-01-01T00:00:00.000000Z"}}
        desk.space.overwrite(key, lapsed, "executor")
        page, queue = desk.open(key), desk.queue(key)
        worker.kill()
    said = {"outcome": "failed", "reason": "nothing there"}

    preview = select(desk, queue, [key], **said)
    refusal = page.submit("Record the decision", **said)

    assert (refusal.status, "worker has ended" in refusal) == (409, True), refusal
    assert "worker has ended" in preview
    assert preview.submit("Record").status == 422
    assert desk.said(key, "Resolution") == []
    assert "Recorded" in refusal.submit("Record the decision")


def test_a_preview_warns_of_what_a_result_will_be(desk):
    results = {desk.doubt(): "", desk.doubt(): "12345", desk.committed(): "re_9"}
    said = {"attempt": 1, "outcome": "committed", "reason": "statement"}

    preview = upload(desk, [said | {"key": key, "result": text} for key, text in results.items()])

    for warning in ("has no result", "stored as a number", "replaces the stored result"):
        assert warning in preview
    assert preview.submit("Record").status == 422
    assert not any(desk.said(key, "Resolution") for key in results)


def test_a_file_clears_no_conflict_and_misses_no_row(desk):
    desk.refute(key := desk.doubt())
    desk.anothers(key, "COMMITTED")
    said = {"attempt": 1, "outcome": "failed", "reason": "statement"}

    preview = upload(desk, [said | {"key": key}, said | {"key": "never used"}])

    assert "2 skipped" in preview
    assert not [button for button in preview.all("button") if button.words.startswith("Record")]
    desk.assert_refused(key)


def test_a_selection_is_downloaded_or_checked(desk):
    once, twice, _ = keys = [desk.doubt() for _ in range(3)]
    desk.provider.send(twice, amount=5)
    queue = desk.queue(*keys)

    file = select(desk, queue, [once, twice], "Download")
    checked = select(desk, queue, [once, twice], "Check again")

    assert [row["key"] for row in table(file)] == [once, twice]
    assert "Happened: 1. In conflict: 1." in checked


def test_a_bad_file_is_explained_in_the_pages_words(desk):
    header = b"key,attempt,outcome,reason\n"
    many = b"".join(b"k%d,1,failed,r\n" % number for number in range(MAX_ROWS + 1))
    causes = {
        b"": "it is empty",
        b"a,b\n1,2\n": "Start from the doubts",
        header + b"k,1,perhaps,r\n": "line 2: the outcome 'perhaps'",
        header + b"k,,failed,r\n": "the attempt is missing",
        header + b"k,1,failed,r\nk,1,committed,r\n": "line 2 says something else",
        header + many: "more than 10,000 rows",
    }

    for content, cause in causes.items():
        refusal = upload(desk, content)
        assert (refusal.status, cause in refusal) == (422, True), refusal
        assert "kubeffect list" not in refusal
    elsewhere = upload(desk, b"namespace," + header + b"other,k,1,failed,r\n")
    assert "does not show other" in elsewhere


def test_a_long_preview_has_every_row_on_one_of_its_pages(desk):
    said = {"attempt": 1, "outcome": "failed", "reason": "statement"}

    preview = upload(desk, [said | {"key": f"unused {number}"} for number in range(201)])

    keys = [link.words for page in (preview, preview.follow("Next")) for link in page.all("a")]
    assert [key for key in keys if "unused" in key] == [f"unused {n}" for n in range(201)]


@pytest.mark.slow
def test_trouble_with_the_store_loses_no_warning_and_no_row(desk, faulty):
    proxy, desk.person = faulty
    keys = [desk.doubt(), desk.doubt()]
    queue = desk.queue(*keys)
    proxy.before = lambda request: 400 if "effectpolicies" in request.path else None
    assert "Nothing was written" in select(desk, queue, keys, outcome="committed", reason="seen")
    proxy.before = lambda _: None
    preview = select(desk, queue, keys, outcome="committed", reason="seen")
    second = effect_name(keys[1])
    proxy.before = lambda request: 400 if request.writes_effect and second in request.path else None

    done = record(preview, warnings_read=True)

    assert "It stopped part of the way" in done
    assert list(statuses(done).values()) == ["perhaps recorded"] * 2
    eventually(lambda: desk.state(keys[0]) == ("COMMITTED", None))


@pytest.mark.slow
@everywhere
def test_with_the_operator_down_each_row_says_that_it_waits(desk):
    key = desk.doubt(acted=False)
    preview = select(desk, desk.queue(key), [key], outcome="failed", reason="statement")

    with desk.operator_down():
        assert "1 not recorded yet" in record(preview)
        desk.assert_refused(key)

    eventually(lambda: desk.state(key) == ("FAILED", None))


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_file_at_the_limit_is_recorded_whole_in_half_of_the_charts_memory(desk):
    key, person = desk.doubt(), desk.person
    store_copies(desk.space.cluster, desk.space.effect(key), MAX_ROWS - 1, batch=1)
    eventually(lambda: f"of {MAX_ROWS:,}" in person.open("/", action=desk.name))
    rows = table(person.open("/doubts.csv", action=desk.name))
    for row in rows:
        row |= {"outcome": "committed", "result": f"re of {row['key']}"}

    done = record(upload(desk, rows, reason="statement"))

    assert statuses(done) == dict.fromkeys((row["name"] for row in rows), "recorded")
    stored = desk.space.store("viewer").effects(EffectQuery(desk.space.name, action=desk.name))
    assert [e.status.result == f'"re of {e.spec.key}"' for e in stored] == [True] * MAX_ROWS
    assert (desk.call(key), desk.provider.count(key)) == (f"re of {key}", 1)
    desk.queue()
    assert megabytes(person.inbox.process.pid, "VmHWM") < 512
