"""Named arrays, and the columns of tables, as tensors: what is read, how it is encoded, and what is fitted on train."""
