"""The server and the page of `lipflap serve`."""
