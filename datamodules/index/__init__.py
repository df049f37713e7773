"""Which samples: splits, orders and rank shards. Integers in, integers out."""
