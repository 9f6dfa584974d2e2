"""The places that clustertap sends to."""
