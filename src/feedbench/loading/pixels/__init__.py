"""From stored image files to the pixels of a batch."""
