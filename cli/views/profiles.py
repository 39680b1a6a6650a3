"""Energy profiles on the terminal: a line for each, and every point if there are few."""

import math
from typing import TYPE_CHECKING

from rich.text import Text

from autobatch.core.flags import SCAN_JUMP

from .terminal import figures, note, say, say_what_is_cut, show_table, stdout, texts

if TYPE_CHECKING:
    from autobatch.reports.profiles import Profile, Profiles

MAX_PRINTED_PROFILES = 40
MAX_PRINTED_POINTS = 50
"""With more in all, a profile gets only a line."""
WIDTH = 24
"""The characters in the longest bar."""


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
    if any(each.startswith(SCAN_JUMP) for profile in shown for each in profile.cautions):
        note(f"{SCAN_JUMP}: the profile crosses an unseen ridge there, into another valley.")


def _show_points(profile: "Profile") -> None:
    points, kind, scale = profile.points, profile.kind, WIDTH / profile.height
    stdout.print()
    heading = Text.assemble((profile.name, "bold"), f", {kind.noun} {profile.label}")
    say(heading + Text("".join(f", {flag}" for flag in profile.flags), "yellow"), stdout)
    columns = [
        figures(kind.noun.capitalize(), [kind.shown(point.value) for point in points]),
        figures("kcal/mol", ["" if math.isnan(p.energy) else f"{p.energy:.2f}" for p in points]),
        texts("", ["█" * round(scale * p.energy) if p.energy > 0 else "" for p in points]),
        texts("", [", ".join(point.cautions) for point in points], 32),
    ]
    show_table(columns)
    if profile.is_lower_bound:
        say(f"Height {profile.stated_height} kcal/mol", stdout)


def _show_lines(profiles: list["Profile"]) -> None:
    ends = [(profile.kind, profile.extremes) for profile in profiles]
    columns = [
        texts("Name", [profile.name for profile in profiles], max(12, stdout.width - 44)),
        texts("Along", [profile.label for profile in profiles]),
        figures("Lowest", [kind.shown(found[0].value) if found else "" for kind, found in ends]),
        figures("Height", [profile.stated_height for profile in profiles]),
    ]
    show_table(columns)
    note("Height: kcal/mol from the lowest point to the highest.")
    for profile in (profile for profile in profiles if profile.cautions):
        note(f"{profile.name}, {profile.label}: {'; '.join(profile.cautions)}", "yellow")
