"""Energy profiles on the terminal: a line for each, and every point if there are few."""

import math
from typing import TYPE_CHECKING

from rich.text import Text

from autobatch.core.flags import SCAN_JUMP

from .columns import figures, say_what_is_cut, show_table, texts
from .terminal import note, say, stdout

if TYPE_CHECKING:
    from autobatch.reports.profiles import Profile, Profiles

MAX_PRINTED_PROFILES = 40
MAX_PRINTED_POINTS = 50
"""With more in all, a profile gets only a line."""
WIDTH = 24
"""The columns that a bar takes, or a whole profile on one line."""
_LEVELS, _EIGHTHS = "▁▂▃▄▅▆▇█", " ▏▎▍▌▋▊▉"


def show_profiles(profiles: "Profiles") -> None:
    if not (shown := profiles.shown):
        return
    if sum(len(profile.points) for profile in shown) <= MAX_PRINTED_POINTS:
        for profile in shown:
            _show_points(profile)
    else:
        _show_lines(shown)
    say_what_is_cut(profiles.count, len(shown))
    if any(profile.is_lower_bound for profile in shown):
        note("A height with ≥ is only a lower bound of the barrier.", "yellow")
    if any(SCAN_JUMP in point.cautions for profile in shown for point in profile.points):
        note(f"{SCAN_JUMP}: the profile crosses an unseen ridge there, into another valley.")


def _show_points(profile: "Profile") -> None:
    points, kind = profile.points, profile.kind
    stdout.print()
    heading = Text.assemble((profile.name, "bold"), f", {kind.noun} {profile.label}")
    say(heading + Text("".join(f", {flag}" for flag in profile.flags), "yellow"), stdout)
    columns = [
        figures(kind.noun.capitalize(), [kind.shown(point.value) for point in points]),
        figures("kcal/mol", ["" if math.isnan(p.energy) else f"{p.energy:.2f}" for p in points]),
        texts("", [_bar(share) for share in _shares(profile)]),
        texts("", [", ".join(point.cautions) for point in points], 32),
    ]
    show_table(columns)
    if profile.is_lower_bound:
        say(f"Height {profile.stated_height} kcal/mol", stdout)


def _show_lines(profiles: list["Profile"]) -> None:
    ends = [(profile.kind, profile.extremes) for profile in profiles]
    columns = [
        texts("Name", [profile.name for profile in profiles], max(12, stdout.width - 68)),
        texts("Along", [profile.label for profile in profiles]),
        figures("Lowest", [kind.shown(found[0].value) if found else "" for kind, found in ends]),
        figures("Height", [profile.stated_height for profile in profiles]),
        texts("Profile", [_sparkline(_shares(profile)) for profile in profiles]),
    ]
    show_table(columns)
    note("Height: kcal/mol from the lowest point to the highest.")
    for profile in (profile for profile in profiles if profile.cautions):
        note(f"{profile.name}, {profile.label}: {'; '.join(profile.cautions)}", "yellow")


def _shares(profile: "Profile") -> list[float]:
    height = profile.height
    return [min(point.energy / height, 1.0) for point in profile.points]


def _bar(share: float) -> str:
    whole, part = divmod(0 if math.isnan(share) else round(8 * WIDTH * share), 8)
    return "█" * whole + _EIGHTHS[part]


def _sparkline(shares: list[float]) -> str:
    width = min(len(shares), WIDTH)
    sampled = (shares[len(shares) * k // width] for k in range(width))
    return "".join(" " if math.isnan(share) else _LEVELS[round(7 * share)] for share in sampled)
