"""What the dashboard and the web page both show. A relay's bundle leaves this out."""
