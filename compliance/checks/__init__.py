"""One module for each check. Their table is in `compliance.checklist`."""
