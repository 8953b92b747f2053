"""What tabs are built from: sections of panels and actions, templates, and the page's wording."""
