"""Find and store files: paths, folder listings, archives, downloads and caches."""
