"""Real servers for the tests, on loopback and with no Docker.

Each class takes a folder for its files and is a context manager: entering it starts the server and waits until it
answers. Every method blocks, so an async test calls the slow ones through `anyio.to_thread.run_sync`.
What has to be downloaded is fetched on first use and kept in `~/.cache/clustertap-tests`.
"""
