"""How fast a bucket feeds a node, in the first epoch and in later ones."""
