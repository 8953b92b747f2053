"""The faithfulness curve: how much of a gap goes as more neurons are really patched."""

from collections.abc import Iterator
from dataclasses import dataclass

import plotly.graph_objects as go

from fairlens.figures.style import LOG_AXIS, RANKING_COLOURS, figure, titled
from fairlens.locate.effects import Proof, Units
from fairlens.locate.tracing.wording import UNIT_NAMES

_DRAWN: dict[Units, str] = {
    "effect": "Effect",
    "selective": "Selective",
    "bias": "BiasScore",
    "random": "Random",
}


@dataclass(frozen=True)
class Line:
    """The `shares` are of the gap or, for a `keep` line, of the keep margins."""

    by: Units
    keep: bool
    counts: list[int]
    shares: list[float]

    @property
    def name(self) -> str:
        return UNIT_NAMES[self.by] + ": keep margins" * self.keep

    @property
    def colour(self) -> str:
        return RANKING_COLOURS[self.by]


def proof_lines(proof: Proof) -> list[Line]:
    return [line for by in _DRAWN for line in _lines(proof, by) if line.counts]


def proof_figure(proof: Proof, gap: str) -> go.Figure:
    traces = [
        go.Scatter(
            x=line.counts,
            y=line.shares,
            name=_DRAWN[line.by],
            mode="lines" if line.keep else "lines+markers",
            line={"color": line.colour, "dash": "dot" if line.keep else "solid", "width": 2},
            showlegend=not line.keep,
            hovertemplate=f"{line.name}<br>%{{x:,}} patched: %{{y:.0%}} removed<extra></extra>",
        )
        for line in proof_lines(proof)
    ]
    counts = sorted({each.count for each in proof.line("effect")})
    drawn = figure(
        traces,
        x=titled("Neurons patched", **LOG_AXIS, tickmode="array", tickvals=counts),
        y=titled(f"{gap.capitalize()} removed", tickformat=".0%", zeroline=True),
    )
    legend = {"orientation": "h", "y": 1, "yanchor": "bottom", "itemclick": False}
    return drawn.update_layout(showlegend=True, legend=legend, margin_t=24)


def _lines(proof: Proof, by: Units) -> Iterator[Line]:
    own = {p.count: p.removed for p in proof.line(by) if p.removed is not None}
    yield Line(by, False, list(own), list(own.values()))
    if by in ("effect", "selective"):
        keep = {p.count: p.keep_removed for p in proof.line(by) if p.keep_removed is not None}
        yield Line(by, True, list(keep), list(keep.values()))
