"""The plots' colours, and the neutral ones' counterparts on a dark page."""

PAPER, INK, MUTED, RULE = "#fffffe", "#1a1a1a", "#595959", "#e3e3e3"  # only these change with the theme
# Okabe and Ito's colour-blind safe palette, with the yellow last because it is faint on white.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", MUTED, "#f0e442")
BLUE, VERMILION = COLOURS[:2]

_DARK = {PAPER: "#171b21", INK: "#e6e9ee", MUTED: "#a4adba", RULE: "#333a45"}
_RULES = "".join(
    f'[style*="{part}: {light}"]{{{part}:{dark}!important}}'
    for light, dark in _DARK.items()
    for part in ("fill", "stroke")
)
_STYLE = f"<style>@media screen and (prefers-color-scheme:dark){{{_RULES}}}</style></svg>".encode()


def themed(svg: bytes) -> bytes:
    """A drawing that follows its page into dark mode. The files in `plots/` stay light."""
    head, closing, _ = svg.rpartition(b"</svg>")
    return head + _STYLE if closing else svg
