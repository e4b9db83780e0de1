"""The one decoder that says what a file's picture is, which the audit and the loader share.

It needs only NumPy and Pillow, and imports another library when a file calls for it.
"""
