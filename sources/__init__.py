"""The systems that clustertap polls."""
