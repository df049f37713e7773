"""What the text recipes share."""

from typing import Any

import numpy as np

from datamodules.index import Ticket
from datamodules.loader import BufferPool, Recipe
from datamodules.storage.reads import Read
from datamodules.text.read.token_stream import TokenStream


class TokenRecipe(Recipe):
    """Reads a ticket's rows from its epoch of the stream, and reuses the memory of batches that are gone."""

    def __init__(self, stream: TokenStream, id_limit: int) -> None:
        super().__init__(stream, None)
        self._stream, self._id_limit, self.buffers = stream, id_limit, BufferPool(np.int64)
        self.sample_bytes = 3 * 8 * stream.width

    def rows(self, ticket: Ticket, out: Any = None) -> Any:
        """Return the ticket's text, in `out` if it is given."""
        return self._stream.read(ticket.indices, ticket, self._id_limit, out)

    def remote_reads(self, ticket: Ticket) -> list[Read]:
        return self._stream.remote_reads(ticket.indices, ticket)
