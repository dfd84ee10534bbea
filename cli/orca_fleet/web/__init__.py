"""The gateway between paired browsers and the client, and the page that it serves."""
