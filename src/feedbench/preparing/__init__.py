"""From the user's data to an export: sources, the audit, annotations and encoding."""
