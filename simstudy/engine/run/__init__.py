"""From a study and a store to the work that is missing, and from that work's results to the store."""
