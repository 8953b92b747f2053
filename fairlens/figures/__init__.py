"""From values to Plotly figures. Nothing here knows a model or Gradio."""
