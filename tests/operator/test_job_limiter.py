import pytest

from tests.operator.shop import OPEN
from tests.support.waiting import eventually


@pytest.mark.slow
def test_the_cap_holds_and_the_queue_moves_past_a_withdrawn_request(unserved_shop, space, proxy):
    def count_open_jobs(request):
        if request.method == "POST" and request.path.endswith("/jobs"):
            counts.append(sum(OPEN in job["metadata"]["labels"] for job in space.jobs()))

    counts, proxy.after = [], count_open_jobs
    first, withdrawn, *others = [unserved_shop.doubt() for _ in range(4)]
    space.start_operator("--max-jobs", "1", via=proxy)
    with unserved_shop.reading(first) as request:
        requests = {key: space.ask(key) for key in (withdrawn, *others)} | {first: request}
        space.patch(withdrawn, {"metadata": {"annotations": None}}, "resolver")
    for key in (first, *others):
        unserved_shop.assert_verified_once(key, requests[key])
    assert counts == [1, 1]
    assert unserved_shop.jobs(withdrawn) == []


@pytest.mark.slow
def test_a_check_that_times_out_is_stopped_before_its_place_is_given_away(
    unserved_shop, space, proxy
):
    def pods():
        return list(space.admin.items(space.path("pods", root="/api/v1")))

    def before(request):
        if request.method == "POST" and request.path.endswith("/jobs"):
            pods_at_creation.append(pods())
        elif request.method == "PATCH" and "/jobs/" in request.path:
            patches.append((request.body["spec"], unserved_shop.said(stuck, "Verifier")))

    pods_at_creation, patches, proxy.before = [], [], before
    stuck, queued = unserved_shop.doubt(), unserved_shop.doubt()
    space.start_operator("--max-jobs", "1", via=proxy)
    with unserved_shop.reading(stuck) as request:
        later = space.ask(queued)
        # Leaves the check no time, and its program and the Job's backstop plenty.
        (job,) = unserved_shop.jobs(stuck)
        patch = '{"spec": {"activeDeadlineSeconds": 30}}'
        space.kubectl("patch", "job", job["metadata"]["name"], "--patch", patch)
        assert "in time: its pod was still Running" in space.answer(stuck, request)["message"]
        eventually(lambda: unserved_shop.is_retired(stuck))
    unserved_shop.assert_verified_once(queued, later)
    assert patches[0] == ({"activeDeadlineSeconds": 1}, ["Unknown"])
    assert [pod["status"]["phase"] for pod in pods_at_creation[1]] in ([], ["Failed"])
    assert unserved_shop.state(stuck) == ("AMBIGUOUS", "OutcomeUnknown")
