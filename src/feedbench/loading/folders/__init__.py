"""The one listing of class folders, which the audit and the loader share. It needs only NumPy."""
