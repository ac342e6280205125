"""Order, filters, search and paging, against the plainest way to do them."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from kubeffect.api.effect import Attention
from kubeffect.services.queue import items
from kubeffect.services.queue.items import Group, Item, Kind, Selection, Snapshot

START = datetime(2030, 1, 1, tzinfo=UTC)
NAMESPACES, ACTIONS = ["a", "b", "c"], ["refund", "charge"]

groups = st.builds(Group, *map(st.sampled_from, (NAMESPACES, ACTIONS, list(Kind))))
queues = st.lists(st.tuples(groups, st.integers(0, 5), st.text("xy\n", max_size=4)), max_size=25)
selections = st.builds(
    Selection,
    st.sampled_from([None, *Kind]),
    st.sampled_from(["", "", *NAMESPACES]),
    st.sampled_from(["", "", *ACTIONS]),
    st.text("xyX ", max_size=4),
)


def item(number, group, minutes, text):
    since, unused = (
        START + timedelta(minutes=minutes),
        dict.fromkeys(("stamp", "record_id", "request")),
    )
    return Item(
        group,
        f"n{number * 7 % 25}",
        "key",
        Attention.OUTCOME_UNKNOWN,
        since,
        attempt=1,
        arguments="",
        searched=text,
        is_answered=False,
        **unused,
    )


@given(queues, selections, st.integers(1, 6), st.booleans())
def test_the_pages_hold_every_match_once_and_oldest_first(queue, chosen, size, is_split):
    everything = [item(number, *fields) for number, fields in enumerate(queue)]
    parts = [[i for i in everything if i.group.namespace == name] for name in NAMESPACES]
    snapshots = [Snapshot.of(part) for part in (parts if is_split else [everything])]
    of_any_kind = [
        each
        for each in sorted(everything, key=lambda each: (each.since, each.name))
        if (not chosen.namespace or each.group.namespace == chosen.namespace)
        and (not chosen.action or each.group.action == chosen.action)
        and all(word in each.searched for word in chosen.search.lower().split())
    ]
    wanted = [each for each in of_any_kind if not chosen.kind or each.group.kind is chosen.kind]
    chunks = [wanted[start : start + size] for start in range(0, len(wanted), size)] or [[]]

    for asked in range(-1, len(chunks) + 3):
        page = items.page(snapshots, chosen, asked, size)

        number = min(max(asked, 1), len(chunks))
        assert page[:4] == (chunks[number - 1], number, len(chunks), len(wanted))
        assert +page.counts == Counter(each.group.kind for each in of_any_kind)
