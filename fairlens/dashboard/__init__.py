"""The dashboard: one page, served by Gradio and drawn on the server from Jinja templates.

Start at `page.py`.

Terms:
    workspace: All that a person has chosen. Their browser tab holds it. See `workspace/`.
    view: A workspace with the server's state, from which results are looked up. See `view/`.
    panel: A part of the page, as a function from a view to HTML or to a figure's JSON.
    action: What a control does, as a function from a view to a new workspace.
    work, job: Something to compute, as a value, and the computing of it. See `jobs/registry.py`.
    guest: Scores from the Compare tab that are open on Explore, in place of the person's own.
"""
