"""The Gradio shell."""
