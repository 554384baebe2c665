"""feedline beside its peers. Run with `make bench`."""
