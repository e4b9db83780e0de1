"""What every study measures with: fresh processes, the page cache, memory, hardware and intervals."""
