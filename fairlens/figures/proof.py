"""The curve of a trace's proof: how much of a gap goes as more neurons are really patched."""

import plotly.graph_objects as go

from fairlens.figures.plot_data import PROOF_LINES, proof_lines
from fairlens.figures.style import LOG_AXIS, TOP_LEGEND, figure, titled
from fairlens.locate.effects import Proof


def proof_figure(proof: Proof, gap: str) -> go.Figure:
    """`gap` is the name of what was traced, "lean" or "divergence"."""
    traces = [
        go.Scatter(
            x=line.counts,
            y=line.shares,
            name=PROOF_LINES[line.by],
            mode="lines" if line.keep else "lines+markers",
            line={"color": line.colour, "dash": "dot" if line.keep else "solid", "width": 2},
            showlegend=not line.keep,
            hovertemplate=f"{line.name}<br>%{{x:,}} patched: %{{y:.0%}} removed<extra></extra>",
        )
        for line in proof_lines(proof)
    ]
    counts = sorted({each.count for each in proof.line("effect")})
    x = titled("Neurons patched", **LOG_AXIS, tickmode="array", tickvals=counts)
    y = titled(f"{gap.capitalize()} removed", tickformat=".0%", zeroline=True)
    legend = TOP_LEGEND | {"itemclick": False}
    return figure(traces, x=x, y=y).update_layout(showlegend=True, legend=legend, margin_t=24)
