"""The connected controllers, and the feed of changes that each is sent."""
