"""Looking into, and meddling with, a folder that FairLens wrote."""

import hashlib
import json

HOSTILE = '<img src=x onerror="alert(1)"> & {{ 7 * 7 }}'


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def rewrite(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def forge(folder, name, change):
    """Change an audit's file and its hash, so that only computing again can tell."""
    change(folder / name)
    digest = hashlib.sha256((folder / name).read_bytes()).hexdigest()
    rewrite(folder / "manifest.json", lambda manifest: manifest["files"].update({name: digest}))
