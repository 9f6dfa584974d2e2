"""Warns where the teams of the price file and the accounts of a period do not fit each other."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from itertools import accumulate
from typing import NamedTuple

from sources.yarn.reports.prices import PriceList, QueuePattern, Team

_MAX_NAMED = 50


class Owner(NamedTuple):
    """The labels that decide an account's team."""

    user: str
    queue: str
    tag: str


def unmatched_members(teams: Sequence[Team], owners: Collection[Owner]) -> Iterator[str]:
    """Yield a warning for each team's users, queues and tags that match no account, since they may be misspelt."""
    queues = {above for owner in owners for above in accumulate(owner.queue.split("."), "{}.{}".format)}
    yield from _unmatched("user", [(team.name, team.users) for team in teams], {o.user for o in owners}, fnmatchcase)
    yield from _unmatched(
        "queue", [(team.name, team.queues) for team in teams], queues, lambda name, q: QueuePattern(q).matches(name)
    )
    tags = [(team.name, [tag.lower() for tag in team.tags]) for team in teams]
    if seen := {owner.tag.lower() for owner in owners if owner.tag}:
        yield from _unmatched("tag", tags, seen, str.__eq__)
    elif any(team.tags for team in teams):
        yield (
            "No usage in the period has a team tag, so the tags in the price file match nothing. "
            'If applications are tagged, the poller needs usage_tags = ["team"].'
        )


def _unmatched(
    kind: str, listed: Sequence[tuple[str, Sequence[str]]], seen: set[str], matches: Callable[[str, str], bool]
) -> Iterator[str]:
    unlisted = seen - {member for _, members in listed for member in members}

    def with_near_name(member: str) -> str:
        near = [name for name in sorted(unlisted) if name.lower() in (member.lower(), f"root.{member.lower()}")]
        near = near or get_close_matches(member, unlisted, n=1, cutoff=0.8)
        return f"{member} (did you mean {near[0]}?)" if near else member

    for team, members in listed:
        if absent := [m for m in members if m not in seen and not any(matches(name, m) for name in seen)]:
            yield (
                f"Nothing in the period matches the {kind}{'s' * (len(absent) > 1)} "
                f"{', '.join(map(with_near_name, absent))} of the team {team}. "
                "If that is a misspelling, the usage is billed elsewhere."
            )


def stray_usage(listed: PriceList | None, billed: Collection[tuple[str, str, str]]) -> Iterator[str]:
    """Yield warnings of usage that no listed team pays for. `billed` has the team, user and queue of each account."""
    if users := {user for team, user, _ in billed if not team}:
        yield f"Usage by {some(users)} belongs to no team. Add the user or queue to a team in the price file."
    if listed:
        names = {"", *(team.name for team in listed.teams)}
        if tags := {tag for tag, user, queue in billed if tag not in names and listed.team(user, queue)}:
            yield (
                f"No team in the price file lists the tag{'s' * (len(tags) > 1)} {some(tags)}. Such a tag is billed as "
                "a team of its own, and not to the team of the user or queue. To change that, add it to a team, as in "
                f'tags = ["{min(tags)}"].'
            )


def some(names: Iterable[str]) -> str:
    """Return the names in order, or of a very long list the first ones and how many more there are."""
    ordered = sorted(names)
    more = len(ordered) - _MAX_NAMED
    return ", ".join(ordered[:_MAX_NAMED]) + f" and {more} more" * (more > 0)
