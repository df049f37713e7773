"""Where the bytes lie: paths, folder listings, archives, downloads and caches."""
