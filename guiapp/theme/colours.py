"""The two themes' colours, by what they are for."""

_DARK_AND_LIGHT = {
    "canvas": ("#101216", "#e4e7ec"),  # behind the frame
    "chrome": ("#181b20", "#f1f3f6"),  # menu, tool and status bars
    "panel": ("#1d2026", "#f9fafb"),
    "field": ("#15171c", "#ffffff"),  # inputs, lists and plots
    "raised": ("#272b33", "#ffffff"),
    "hover": ("#2f343e", "#e9ecf1"),
    "selected": ("#243a60", "#dbe7fd"),
    "border": ("#2c3039", "#dde1e7"),
    "outline": ("#3b414d", "#c8ced8"),
    "text": ("#e3e6ec", "#1c2129"),
    "muted": ("#99a1af", "#5b6472"),
    "faint": ("#666e7c", "#98a0ad"),
    "accent": ("#5b9bff", "#2563dd"),
    "primary": ("#2f6fed", "#2f6fed"),  # under white text
    "primary_hover": ("#4480f5", "#255fd6"),
    "good": ("#4cc38a", "#177d4d"),
    "warning": ("#e9b44c", "#96630a"),
    "bad": ("#f4717a", "#c9303c"),
    "range": ("#e9b44c", "#e89b0c"),
    "bookmark": ("#f08cc0", "#c2277f"),
    "warning_wash": ("#352d1c", "#fdf4dc"),
    "bad_wash": ("#3a2227", "#fdebec"),
}
DARK = {name: dark for name, (dark, _) in _DARK_AND_LIGHT.items()}
LIGHT = {name: light for name, (_, light) in _DARK_AND_LIGHT.items()}

DARK_SERIES = "#5b9bff #f5a14b #4cc38a #d98cf0 #4fd0e0 #f4717a #d4d05a #a9b1c0".split()  # noqa: SIM905
LIGHT_SERIES = "#2563dd #d2690a #178a55 #9c3fc4 #0d8a9c #c9303c #85800d #5b6472".split()  # noqa: SIM905
