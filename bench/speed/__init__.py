"""calibre beside its peers, on the CPU."""
