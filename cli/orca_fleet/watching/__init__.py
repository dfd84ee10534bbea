"""The dashboard and the web gateway. A relay's bundle leaves this out, and only its commands import it."""
