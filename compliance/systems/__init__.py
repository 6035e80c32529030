"""One module for each real system. Their table is in `compliance.checklist`."""
