"""The fonts and the background, which Gradio draws around the page."""

import gradio as gr

# Gradio's files for the weights between these lack most letters.
_WEIGHTS = (400, 700)


def theme() -> gr.themes.Base:
    # These fonts ship with Gradio, so the page makes no outside request.
    theme = gr.themes.Base(
        primary_hue="teal",
        neutral_hue="slate",
        font=[gr.themes.LocalFont("IBM Plex Sans", _WEIGHTS), "system-ui", "sans-serif"],
        font_mono=[gr.themes.LocalFont("IBM Plex Mono", _WEIGHTS), "ui-monospace", "monospace"],
    )
    return theme.set(body_background_fill="#f3f5f8", body_background_fill_dark="#0b111c")
