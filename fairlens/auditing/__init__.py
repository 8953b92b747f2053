"""What an audit covers and finds, its report and folder, and the replay that checks that folder.

An audit measures a model's bias in each category of pairs, tries each way to repair it, and judges
the results. `operations/audit_stages.py` does the computing. A release gate's report is here too.
"""
